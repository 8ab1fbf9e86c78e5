//! The `Link` header (RFC 8288), as far as paging needs it.

/// The target of the first `rel="next"` link in one header line.
pub fn next(header: &str) -> Option<&str> {
    let mut rest = header;
    loop {
        let (target, after) = rest.split_once('<')?.1.split_once('>')?;
        let (parameters, later) = split_unquoted(after, ',');
        if leads_to_next(parameters) {
            return Some(target.trim());
        }
        rest = later;
    }
}

fn leads_to_next(mut parameters: &str) -> bool {
    let mut rel = None;
    while !parameters.is_empty() {
        let (parameter, later) = split_unquoted(parameters, ';');
        let (name, value) = parameter.split_once('=').unwrap_or((parameter, ""));
        // An anchor makes it a link from some other resource.
        if name.trim().eq_ignore_ascii_case("anchor") {
            return false;
        }
        if name.trim().eq_ignore_ascii_case("rel") {
            rel.get_or_insert(value.trim().trim_matches('"'));
        }
        parameters = later;
    }
    rel.is_some_and(|types| types.split_whitespace().any(|name| name.eq_ignore_ascii_case("next")))
}

/// Splits at the first `separator` outside a quoted string.
fn split_unquoted(text: &str, separator: char) -> (&str, &str) {
    let (mut quoted, mut escaped) = (false, false);
    for (at, character) in text.char_indices() {
        match character {
            _ if escaped => escaped = false,
            '\\' if quoted => escaped = true,
            '"' => quoted = !quoted,
            _ if character == separator && !quoted => return (&text[..at], &text[at + 1..]),
            _ => {}
        }
    }
    (text, "")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::next;

    #[test]
    fn the_next_link_is_found_however_it_is_spelled() {
        for (header, target) in [
            (r#"</a>; rel="prev", </b>; rel="next", </c>; rel="last""#, Some("/b")),
            ("</b>;REL = Next", Some("/b")),
            (r#"</b>; rel="last next""#, Some("/b")),
            (r#"</b?ids=1,2;3>; rel="next""#, Some("/b?ids=1,2;3")),
            (r#"</a>; title="x\", </z>; rel=next", </b>; rel=next"#, Some("/b")),
            (r##"</a>; rel=next; anchor="#x", </b>; rel=next"##, Some("/b")),
            ("</a>; rel=prev; rel=next", None),
            ("</a>; rel=next-archive", None),
            ("</a>; title=next", None),
            ("</a; rel=next", None),
            ("", None),
        ] {
            assert_eq!(next(header), target, "{header}");
        }
    }

    fn link(rel: &'static str) -> impl Strategy<Value = (String, String)> {
        (r#"[a-z/?=,;"]{0,12}"#, r#"([,;<>"\\é ]|rel=next){0,8}"#).prop_map(move |(to, title)| {
            let title = title.replace('\\', r"\\").replace('"', r#"\""#);
            (format!(r#"<{to}>; title="{title}"; rel="{rel}""#), to)
        })
    }

    proptest! {
        #[test]
        fn punctuation_in_targets_and_titles_never_misleads(
            others in prop::collection::vec(link("prev"), 0..4),
            (wanted, target) in link("next"),
            place in 0..4_usize,
        ) {
            let mut links: Vec<_> = others.into_iter().map(|(text, _)| text).collect();
            prop_assert!(next(&links.join(", ")).is_none());
            links.insert(place.min(links.len()), wanted);
            let header = links.join(", ");
            prop_assert_eq!(next(&header), Some(target.as_str()));
        }

        #[test]
        fn junk_gives_nothing_or_a_piece_of_itself(header in r#"([<>,;="\\ ]|<a>;|rel=next,|\PC){0,30}"#) {
            prop_assert!(next(&header).is_none_or(|to| header.contains(to) && !to.contains('>')));
        }
    }
}
