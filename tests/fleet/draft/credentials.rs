use super::*;

const SECRETS: [(&str, &str); 5] = [
    ("API_TOKEN", "header-secret"),
    ("API_PASSWORD", "login-secret"),
    ("API_API_KEY", "query secret/+"),
    ("API_APPID", "0a1b2c3d4e5f60718293a4b5"),
    ("API_PATH", "9z8y7x6w5v4u3t2s1r0q9p8o"),
];

fn assert_hidden(secret: &str, texts: &[&str]) {
    let words = secret.replace([' ', '-'], "_");
    for text in texts {
        assert!(!text.contains(secret) && !text.contains(&words), "{secret} is in:\n{text}");
    }
}

#[tokio::test]
async fn credentials_become_variables_wherever_they_are_given_or_echoed() {
    let provider = Provider::start(async |call: Call| {
        let token = call.header("x-token").unwrap();
        let row = json!({ "id": 1, "self": call.target, token: 1, "by": { token: [{ "id": 1 }] } });
        Json(json!({ "items": [row], token: [{ "id": 2 }], "next": null }))
    })
    .await;
    let mut fleet = bare_fleet().await;
    let base = provider.url().replace("//", "//ada:login-secret@");
    let url = format!(
        "{base}/{}/items?api_key=query+secret%2F%2B&appid={}&q=tea",
        SECRETS[4].1, SECRETS[3].1
    );
    let headers = ["--header", "X-Token: header-secret", "--header", "Accept: application/json"];

    let output = fleet.cli(&[&["draft", &url, "--write"], &headers[..]].concat()).await.ok();

    let files = ["syncfleet.toml", "schema.sql"].map(|name| read(fleet.folder(), name));
    for (name, secret) in SECRETS {
        assert_hidden(secret, &[&output.stdout, &output.stderr, &files[0], &files[1]]);
        assert!(output.stderr.contains(&format!("export {name}=")), "{output:?}");
        fleet.set_env(name, secret);
    }
    fleet.set_env("API_USER", "ada");
    let _worker = serve(&fleet).await;
    sync(&fleet, "items").await;
    let (drafted, run) = (provider.calls().remove(0), provider.calls().pop().unwrap());
    assert_eq!((&run.target, &run.headers), (&drafted.target, &drafted.headers));
    assert_eq!(
        (run.param("api_key"), run.header("x-token")),
        (Some(SECRETS[2].1), Some(SECRETS[0].1))
    );
    assert_eq!(fleet.rows("select * from items").await, json!([{ "id": 1, "vanished_at": null }]));
}

#[tokio::test]
async fn a_variable_keeps_its_name_even_if_the_shell_expanded_it() {
    let provider = answering(json!({ "items": [{ "id": 1 }], "next": null })).await;
    let folder = tempfile::tempdir().unwrap();
    for given in ["${SHOP_KEY}", "$SHOP_KEY", "the-shops-key"] {
        let url = format!("{}/items?k=${{SHOP_KEY}}", provider.url());
        let command =
            draft(folder.path(), &url, &["--header", &format!("Authorization: Bearer {given}")]);

        let output = command.env("SHOP_KEY", "the-shops-key").output().await.ok();

        let output =
            output.says(r#"authorization = "Bearer ${SHOP_KEY}""#).says(r#"k = "${SHOP_KEY}""#);
        assert!(!output.stderr.contains("export"), "{output:?}");
        assert_eq!(
            provider.calls().pop().unwrap().header("authorization"),
            Some("Bearer the-shops-key")
        );
    }
}

#[tokio::test]
async fn a_short_credential_names_no_column() {
    let provider = answering(json!({ "items": [{ "id": 1, "hush1": 2 }], "next": null })).await;

    let output = printed(&provider, "/items?key=hush1").await.ok();

    assert_hidden("hush1", &[&output.stdout, &output.stderr]);
}

#[tokio::test]
async fn no_message_repeats_a_credential() {
    let provider = Provider::start(async |call: Call| {
        let status = StatusCode::from_u16(call.path[1..].parse().unwrap()).unwrap();
        (status, Json(json!({ "error": format!("bad key {}", call.header("x-key").unwrap()) })))
    })
    .await;
    let folder = tempfile::tempdir().unwrap();
    let at = |path: &str| format!("{}{path}", provider.url());
    for (url, header, said) in [
        (at("/200"), "X-Key: hush1", "bad key [redacted]"),
        (at("/401"), "X-Key: hush1", "bad key [redacted]"),
        (at("/200"), "X-Key hush1", "write a header as"),
        (at("/200"), "X-Key: ${KEY:-hush1}", "no default"),
        (at("/200"), "X-Key: hush1${PATH}", "text beside its variable"),
        (at("/200"), "X-Key: ${ABSENT}", "ABSENT is not set"),
        (at("/200?hush1"), "X-Key: hush1", "the name of a query parameter"),
        ("ada:hush1@127.0.0.1/items".into(), "X-Key: a", "give a whole URL"),
    ] {
        let output = draft(folder.path(), &url, &["--header", header]).output().await.says(said);

        assert_ne!(output.code, 0);
        assert_hidden("hush1", &[&output.stdout, &output.stderr]);
    }
}
