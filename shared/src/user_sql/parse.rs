//! Finds the `:name` binds in a statement, by PostgreSQL's lexical rules.

/// Statements that would end the fenced transaction that the user's SQL runs in.
const TRANSACTION_CONTROL: [&str; 6] = ["abort", "begin", "commit", "end", "rollback", "start"];

/// A statement cut at its binds, without its final semicolon or trailing comments.
#[derive(Clone, Debug, Default)]
pub(super) struct Statement {
    /// Each name once, in order of appearance.
    pub names: Vec<String>,
    pub sites: Vec<Site>,
    /// The SQL after the last site.
    pub tail: String,
    /// Whether it calls a procedure.
    pub is_call: bool,
}

/// One appearance of a name.
#[derive(Clone, Debug)]
pub(super) struct Site {
    /// The SQL since the previous site.
    pub before: String,
    /// Its index in `names`.
    pub name: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum Token {
    /// White space or a comment.
    Blank,
    Word,
    /// A number, a string or a quoted identifier.
    Literal,
    Bind,
    Symbol(char),
}

impl Statement {
    pub fn parse(source: &str) -> Result<Self, String> {
        if source.contains('\0') {
            return Err("SQL cannot contain U+0000".into());
        }
        let mut statement = Self::default();
        let mut brackets = Vec::new();
        let mut previous = None;
        let mut blank = String::new();
        let mut ended = false;
        let mut rest = source;
        while let Some(first) = rest.chars().next() {
            let may_bind = !colon_separates(previous, blank.is_empty(), brackets.last());
            let (token, length) = next_token(first, rest, may_bind)?;
            let (text, after) = rest.split_at(length);
            rest = after;
            match token {
                Token::Blank => {
                    blank.push_str(text);
                    continue;
                }
                Token::Symbol(';') if brackets.is_empty() => {
                    ended = previous.is_some();
                    continue;
                }
                _ if ended => {
                    return Err(format!(
                        "a second statement begins at `{}`: write one statement per string \
                         (`sql`, `on_success` and `on_failure` take a list)",
                        excerpt(&format!("{text}{rest}"))
                    ));
                }
                Token::Word if previous.is_none() && controls_transaction(text) => {
                    return Err(format!(
                        "`{text}` is not allowed: the SQL already runs in a transaction"
                    ));
                }
                Token::Word if previous.is_none() => {
                    statement.is_call = text.eq_ignore_ascii_case("call")
                }
                Token::Symbol(open @ ('(' | '[')) => brackets.push(open),
                Token::Symbol(')' | ']') => drop(brackets.pop()),
                _ => {}
            }
            statement.tail.push_str(&blank);
            blank.clear();
            match token {
                Token::Bind => statement.add_site(&text[1..]),
                _ => statement.tail.push_str(text),
            }
            previous = Some(token);
        }
        match previous {
            Some(_) => Ok(statement),
            None => Err("the SQL is empty".into()),
        }
    }

    fn add_site(&mut self, name: &str) {
        let name = self.names.iter().position(|known| known == name).unwrap_or_else(|| {
            self.names.push(name.to_owned());
            self.names.len() - 1
        });
        self.sites.push(Site { before: std::mem::take(&mut self.tail), name });
    }

    /// The SQL between a site and the next.
    pub fn after(&self, site: usize) -> &str {
        self.sites.get(site + 1).map_or(&self.tail, |next| &next.before)
    }

    /// The word, in lower case, whose parenthesis opens right before a site.
    pub fn opened_by(&self, site: usize) -> Option<String> {
        let before = self.sites.get(site)?.before.trim_end().strip_suffix('(')?.trim_end();
        before.rsplit(|c| !is_name_part(c)).next().map(str::to_lowercase)
    }
}

fn controls_transaction(word: &str) -> bool {
    TRANSACTION_CONTROL.iter().any(|keyword| keyword.eq_ignore_ascii_case(word))
}

/// Whether a colon here is PostgreSQL's own, as in `tags[1:n]` or `json_object('a':b)`.
fn colon_separates(previous: Option<Token>, touching: bool, bracket: Option<&char>) -> bool {
    let in_subscript = bracket == Some(&'[');
    match previous {
        Some(Token::Literal | Token::Bind | Token::Symbol(')' | ']')) => touching || in_subscript,
        // After a blank, the word may be a keyword: `array[case when a then :b end]`.
        Some(Token::Word) => touching && bracket.is_some(),
        _ => false,
    }
}

/// The token that `rest` starts with, and its length in bytes.
fn next_token(first: char, rest: &str, may_bind: bool) -> Result<(Token, usize), String> {
    let after = &rest[first.len_utf8()..];
    let closed = |token, length: Option<usize>, what: &str| match length {
        Some(length) => Ok((token, length)),
        None => Err(format!("the {what} that begins at `{}` is never closed", excerpt(rest))),
    };
    match first {
        _ if first.is_ascii_whitespace() => Ok((Token::Blank, 1)),
        '-' if after.starts_with('-') => Ok((Token::Blank, span(rest, |c| c != '\n' && c != '\r'))),
        '/' if after.starts_with('*') => closed(Token::Blank, comment_length(rest), "comment"),
        '\'' => closed(Token::Literal, after.find('\'').map(|end| end + 2), "string"),
        '"' => closed(Token::Literal, after.find('"').map(|end| end + 2), "quoted name"),
        'e' | 'E' if after.starts_with('\'') => {
            closed(Token::Literal, escape_string_length(rest), "string")
        }
        '$' if after.starts_with(|c: char| c.is_ascii_digit()) => Err(format!(
            "write binds as `:name`, not as `${}`",
            &after[..span(after, is_name_part)]
        )),
        '$' if after[span(after, is_name_part)..].starts_with('$') => {
            let (tag, body) = rest.split_at(span(after, is_name_part) + 2);
            closed(Token::Literal, body.find(tag).map(|end| end + 2 * tag.len()), "string")
        }
        ':' if after.starts_with(':') => Ok((Token::Symbol(':'), 2)),
        ':' if may_bind && after.starts_with(is_name_start) => {
            Ok((Token::Bind, 1 + span(after, is_name_part)))
        }
        '0'..='9' => Ok((Token::Literal, span(rest, is_name_part))),
        _ if is_name_start(first) || !first.is_ascii() => {
            Ok((Token::Word, span(rest, |c| is_name_part(c) || c == '$' || !c.is_ascii())))
        }
        _ => Ok((Token::Symbol(first), 1)),
    }
}

fn is_name_start(c: char) -> bool {
    c.is_alphabetic() || c == '_'
}

fn is_name_part(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

fn span(text: &str, belongs: impl Fn(char) -> bool) -> usize {
    text.find(|c| !belongs(c)).unwrap_or(text.len())
}

/// Block comments nest.
fn comment_length(text: &str) -> Option<usize> {
    let (mut at, mut depth) = (2, 1);
    while depth > 0 {
        (at, depth) = match text.as_bytes().get(at..at + 2)? {
            b"/*" => (at + 2, depth + 1),
            b"*/" => (at + 2, depth - 1),
            _ => (at + 1, depth),
        };
    }
    Some(at)
}

/// In `E'…'`, both `\'` and `''` stand for a quote.
fn escape_string_length(text: &str) -> Option<usize> {
    let mut at = 2;
    loop {
        at += match text.as_bytes().get(at..)? {
            [b'\\', ..] | [b'\'', b'\'', ..] => 2,
            [b'\'', ..] => return Some(at + 1),
            _ => 1,
        };
    }
}

fn excerpt(text: &str) -> String {
    text.lines().next().unwrap_or_default().chars().take(30).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// The statement with each bind shown as `<name>`.
    fn marked(source: &str) -> String {
        let Statement { names, sites, tail, .. } = Statement::parse(source).unwrap();
        let marked = sites.iter().map(|site| format!("{}<{}>", site.before, names[site.name]));
        marked.collect::<String>() + &tail
    }

    #[test]
    fn binds_are_found_beside_casts_assignments_and_slices() {
        for (source, expected) in [
            ("select :a, :b_2::int, x::text", "select <a>, <b_2>::int, x::text"),
            ("select f(a := :a, b:=:b, c=>:c)", "select f(a := <a>, b:=<b>, c=><c>)"),
            ("select t[1:n], t[a:b], t[f(1) :n]", "select t[1:n], t[a:b], t[f(1) :n]"),
            ("select t[:i], t[:a : :b], t[2:]", "select t[<i>], t[<a> : <b>], t[2:]"),
            (
                "select array[:a,case when x then :b end]",
                "select array[<a>,case when x then <b> end]",
            ),
            ("select json_object('a':b, 'c': :d)", "select json_object('a':b, 'c': <d>)"),
            ("select a$b$, :größe limit:n", "select a$b$, <größe> limit<n>"),
            (r"select date'\', :a", r"select date'\', <a>"),
        ] {
            assert_eq!(marked(source), expected);
        }
    }

    #[test]
    fn a_name_is_listed_once() {
        assert_eq!(Statement::parse("select :b, :a, :b").unwrap().names, ["b", "a"]);
    }

    #[test]
    fn a_final_semicolon_and_trailing_comments_are_dropped() {
        assert_eq!(marked("select :a -- why\r\n ; /* done; */ ; -- really"), "select <a>");
    }

    #[test]
    fn what_cannot_run_is_refused_with_its_cause() {
        for (source, cause) in [
            ("delete from a; delete from b", "second statement begins at `delete from b`"),
            (" -- nothing\n;", "empty"),
            ("select 'a", "string that begins at `'a`"),
            (r"select e'a\'", "never closed"),
            ("select \"a", "quoted name"),
            ("select $x$ a $y$", "never closed"),
            ("select /* /* */ 1", "comment"),
            ("select $1", "not as `$1`"),
            ("/* now */ COMMIT", "already runs in a transaction"),
            ("select '\0'", "U+0000"),
        ] {
            let error = Statement::parse(source).unwrap_err();
            assert!(error.contains(cause), "{source}: {error}");
        }
    }

    /// Text that looks like SQL, inside each kind of quote or comment.
    fn hidden() -> impl Strategy<Value = String> {
        (r#"(:x|[;'"\\$é\[(e ]|--|\$1|\$\$){0,8}"#, 0..6).prop_map(|(text, kind)| match kind {
            0 => format!("'{}'", text.replace('\'', "''")),
            1 => format!("E'''{}'", text.replace('\\', r"\\").replace('\'', r"\'")),
            2 => format!("\"{}\"", text.replace('"', "\"\"")),
            3 => format!("$tag${text}$tag$"),
            4 => format!("/*{text}/*{text}*/{text}*/"),
            _ => format!("--{text}\n"),
        })
    }

    proptest! {
        #[test]
        fn quotes_and_comments_hide_what_is_in_them(
            pieces in prop::collection::vec((hidden(), "[a-z_][a-z0-9_]{0,4}"), 1..6),
        ) {
            let source: String = pieces.iter().map(|(text, name)| format!(" {text} :{name}")).collect();
            let expected: String = pieces.iter().map(|(text, name)| format!(" {text} <{name}>")).collect();
            prop_assert_eq!(marked(&source), expected);
        }

        #[test]
        fn any_text_is_refused_or_kept_as_written(source in r#"[a-e:'"$\\/*\-\[\]()1 \né€]{0,24}"#) {
            if Statement::parse(&source).is_ok() {
                prop_assert!(source.starts_with(&marked(&source).replace('<', ":").replace('>', "")));
            }
        }
    }
}
