use serde_json::json;

use super::*;

fn context(params: &str) -> Context {
    Context::new(json::parse_stored(params).unwrap().as_object().unwrap())
}

fn template(source: &str) -> Template {
    Template::parse(source).unwrap()
}

#[test]
fn one_expression_keeps_its_type() {
    let context = context(r#"{"n": 7, "list": [], "o": {"a": [1, {}]}}"#);
    for (source, expected) in [
        ("{{ n }}", json!(7)),
        ("{{- n + 1 -}}", json!(8)),
        ("{{ o.a[-1] }}", json!({})),
        ("{{ params.list }}", json!([])),
        ("{{ {'a': {'b': n}} }}", json!({"a": {"b": 7}})),
        ("{{ n if n > 9 }}", Value::Null),
        ("{{ gone | default(true) }}", json!(true)),
        ("{{ n }}{{ n }}", json!("77")),
        ("{{ n }} }}", json!("7 }}")),
        ("plain\n", json!("plain\n")),
    ] {
        assert_eq!(template(source).value(&context), Ok(expected), "{source}");
    }
}

#[test]
fn text_has_the_spelling_of_json() {
    let context = context(r#"{"all": [true, null, 1.5, "<a>"]}"#);
    let text = template("{{ all }} {{ all[0] }} {{ all | join('-') }} {{ all[1] | string }}\n");
    assert_eq!(
        text.text(&context).unwrap(),
        "[true,null,1.5,\"<a>\"] true true-null-1.5-<a> null\n"
    );
}

#[test]
fn long_numbers_pass_through_exactly() {
    let list = "[18446744073709551616,0.12345678901234567890123]";
    let context = context(&format!(r#"{{"n": {list}}}"#));
    for source in ["[{{ n | join(',') }}]", "{{ [n[0], n[1]] }}", "{{ n | tojson }}", "{{ n }}"] {
        assert_eq!(json::to_text(&template(source).value(&context).unwrap()), list, "{source}");
    }
}

#[test]
fn an_unknown_name_fails_without_quoting_the_text_around_it() {
    for source in ["{{ gone }}", "hunter2 {{ gone }}", "{{ gone.deeper }}", "{{ gone + 1 }}"] {
        let failure = template(source).value(&context("{}")).unwrap_err();
        assert_eq!(failure.category, Category::Request);
        assert!(failure.message.contains("{{ gone"), "{failure}");
        assert!(!failure.message.contains("hunter2"), "{failure}");
    }
}

#[test]
fn a_value_is_never_rendered_again() {
    let context = context(r#"{"text": "{{ 1 + 1 }} ${HOME}"}"#);
    assert_eq!(template("<{{ text }}>").text(&context).unwrap(), "<{{ 1 + 1 }} ${HOME}>");
}

#[test]
fn a_value_cannot_leave_its_path_segment() {
    let path = |source, id: &str| {
        template(source).path(&context(&json!({ "id": id }).to_string())).map_err(|e| e.message)
    };
    assert_eq!(path("/t/{{ id }}/x", "a/../b?c#%"), Ok("/t/a%2F..%2Fb%3Fc%23%25/x".into()));
    assert_eq!(path("/t/{{ id | urlencode }}", "a b"), Ok("/t/a%20b".into()));
    assert_eq!(path("/t/{{ id | safe }}", "a/b"), Ok("/t/a%2Fb".into()));
    assert_eq!(path("/t?q={{ id }}", ""), Ok("/t?q=".into()));
    for id in ["", ".", ".."] {
        assert!(path("/t/{{ id }}/x", id).is_err(), "{id}");
    }
    assert!(path("/t/{{ id }}{{ id }}", ".").is_err());
}

#[test]
fn a_set_name_wins_over_a_param_and_a_row_over_both() {
    let mut context = context(r#"{"page": 1, "row": 2}"#);
    context.set("page", 5);
    let row = json!({"id": 9});
    let all = template("{{ [page, params.page, row.id] }}").value_with(&context, "row", &row);
    assert_eq!(all, Ok(json!([5, 1, 9])));
    assert_eq!(template("{{ row.id }}").value_with(&context, "row", &row), Ok(json!(9)));
}

#[test]
fn missing_values_in_a_condition_chain_and_are_false() {
    let daily =
        "body.errors.requests or 'daily' in (body.errors.rateLimit or body.message) | lower";
    for (body, expected) in [
        (json!({"errors": []}), false),
        (json!("<html>"), false),
        (Value::Null, false),
        (json!({"errors": {"rateLimit": "Daily limit"}}), true),
    ] {
        let mut context = Context::default();
        context.set("body", body);
        assert_eq!(Condition::parse(daily).unwrap().holds(&context), Ok(expected));
    }
}

#[test]
fn an_unknown_filter_is_refused_at_once() {
    assert_eq!(Template::parse("{{ a | jion }}").unwrap_err(), "there is no filter `jion`");
    assert!(Template::parse("a | b {{ '| c' | upper }}").is_ok());
}
