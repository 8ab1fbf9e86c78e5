//! What `check` refuses of an action's keys.

use super::*;
use crate::private::Folder;

#[tokio::test]
async fn combinations_that_cannot_hold_are_named() {
    let folder = Folder::new("test").unwrap();
    let matched = "debounce.wait = '1s'\n[match.m]\nsides = ['x', 'y']\nstart = 'a'";
    for (keys, cause) in [
        ("ordered = true", "`ordered` needs `lock`"),
        (
            "ordered = true\nlock = 'l'\ndebounce.wait = '1s'",
            "`debounce` cannot be used with `ordered`",
        ),
        ("at_most_once = true", "`at_most_once` needs `path` or `handler`"),
        ("await = {}", "`await` needs `path` or `handler`"),
        ("path = ''\nawait = {}\neach = 'select 1'", "`each` cannot be used with `await`"),
        ("path = ''\nawait = {}\nrows = '$'", "`rows` cannot be used with `await`"),
        ("path = ''\nawait.until = 'true'", "`until` needs `path`"),
        ("path = ''\nawait.path = '/'", "`until`"),
        ("path = ''\nawait = { path = '/', until = 'state' }", "cannot see `state`"),
        (
            "path = ''\nawait = { path = '/', until = 'true', timeout = '5s' }",
            "after the `timeout`",
        ),
        ("debounce = { wait = '1m', at_most = '1s' }", "shorter than `wait`"),
        ("debounce = { wait = '1m', key = '{{ run_id }}' }", "`run_id` is a built-in name"),
        ("then = [{ task = 'b', after = 'any' }]\n[action.b]", "needs `each`"),
        (matched, "would drop pairs"),
        (
            &matched.replace("debounce.wait", "each").replace("1s", "select 1"),
            "a pair needs one outcome",
        ),
        ("[sync.s]\nordered = true", "it belongs to an action"),
    ] {
        folder
            .write("syncfleet.toml", &format!("{HEAD}[action.a]\nprovider = 'api'\n{keys}"))
            .unwrap();

        Command::new(folder.path(), &["check"]).output().await.exits(2).says(cause);
    }
}
