//! Making, withdrawing and listing the offers of a `[match]`, and dismissing its unknown pairs.

use super::{OperationError, Result};
pub use crate::store::postgres::offers::NewOffer;
use crate::{
    Stores,
    config::{Match, UnknownName},
    store::postgres::{
        PostgresError, audit, offers,
        reports::{self, List, OfferFilter, OpenOffer},
    },
};

/// Says whether the offer is new. One whose id is already open or paired changes nothing.
pub async fn offer(stores: &Stores, name: &str, offer: &NewOffer) -> Result<bool> {
    let NewOffer { group, side, id, .. } = offer;
    check_side(find(stores, name)?, side).map_err(OperationError::Invalid)?;
    if group.contains('\0') || id.contains('\0') {
        return Err(OperationError::Invalid("a group or an id cannot contain U+0000".into()));
    }
    offers::insert(&stores.postgres, name, offer).await.map_err(refusal)
}

/// Withdrawing twice is fine. Withdrawing too late is a [`OperationError::Conflict`].
pub async fn withdraw(stores: &Stores, name: &str, side: &str, id: &str) -> Result<()> {
    check_side(find(stores, name)?, side).map_err(OperationError::NotFound)?;
    let unknown = || OperationError::NotFound(format!("`{name}` has no {side} offer `{id}`"));
    if id.contains('\0') {
        return Err(unknown());
    }
    match offers::withdraw(&stores.postgres, name, side, id).await? {
        Some(true) => Ok(()),
        None => Err(unknown()),
        _ => Err(OperationError::Conflict(format!("the {side} offer `{id}` is already paired"))),
    }
}

/// The waiting offers, oldest first.
pub async fn open_offers(stores: &Stores, filter: &OfferFilter) -> Result<List<OpenOffer>> {
    let offers = reports::open_offers(&stores.postgres, filter).await?;
    // Offers can be made for a match that this config lacks, and must be found.
    if let Some(name) = filter.name.as_ref().filter(|_| offers.total == 0) {
        find(stores, name)?;
    }
    Ok(offers)
}

/// Ends the doubt about the pairs of these runs, and returns how many were in doubt. Their offers
/// stay used, since only the provider knows whether a call took effect.
pub async fn dismiss(stores: &Stores, runs: &[i64], actor: &str) -> Result<usize> {
    let mut tx = stores.postgres.begin().await?;
    let dismissed = async {
        let pairs = offers::dismiss(&mut tx, runs).await?;
        for (run, name) in &pairs {
            audit::record(&mut tx, actor, "dismiss", name, &[*run]).await?;
        }
        Ok(pairs.len())
    };
    let dismissed = dismissed.await;
    Ok(tx.conclude(dismissed).await?)
}

fn find<'s>(stores: &'s Stores, name: &str) -> Result<&'s Match> {
    let matches = &stores.config.matches;
    let unknown = || UnknownName::new("match", name, matches.keys()).to_string();
    matches.get(name).ok_or_else(|| OperationError::NotFound(unknown()))
}

fn check_side(spec: &Match, side: &str) -> Result<(), String> {
    if spec.sides.iter().any(|known| known == side) {
        return Ok(());
    }
    Err(UnknownName::new("side", side, &spec.sides).to_string())
}

/// The SQL function holds the limits, so that they are the same for every caller.
fn refusal(error: PostgresError) -> OperationError {
    let message = error.to_string().replacen("PostgreSQL: ", "", 1).replacen("syncfleet: ", "", 1);
    match error.code() {
        Some(code) if code.starts_with("22") => OperationError::Invalid(message),
        Some(code) if code.starts_with("54") => OperationError::TooLarge(message),
        _ => error.into(),
    }
}
