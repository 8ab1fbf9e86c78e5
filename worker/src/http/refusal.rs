//! Requests that we will not make.

use reqwest::header::{CONTENT_LENGTH, HOST, HeaderName, HeaderValue, TRANSFER_ENCODING};
use syncfleet_shared::model::Failure;
pub use syncfleet_shared::model::refusal;

pub fn header(name: &str, value: &str) -> Result<(HeaderName, HeaderValue), Failure> {
    let name = HeaderName::try_from(name)
        .map_err(|_| refusal(format!("{name:?} cannot be the name of a header")))?;
    let value = HeaderValue::try_from(value).map_err(|_| {
        refusal(format!("the header `{name}` would contain a line break or a control character"))
    })?;
    Ok((name, value))
}

/// A header of a task or handler, which params may have filled in.
pub fn own_header(name: &str, value: &str) -> Result<(HeaderName, HeaderValue), Failure> {
    let (name, value) = header(name, value)?;
    if [HOST, CONTENT_LENGTH, TRANSFER_ENCODING].contains(&name) {
        return Err(refusal(format!("a task cannot set the header `{name}`")));
    }
    Ok((name, value))
}
