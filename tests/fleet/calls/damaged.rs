//! Replies that no web framework would send, written straight to the socket.

use std::{
    sync::atomic::{AtomicUsize, Ordering},
    time::Duration,
};

use syncfleet_shared::model::Category;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpSocket, TcpStream},
};
use tokio_util::task::AbortOnDropHandle;

use super::*;

const ROWS: &str = "path = '/'\nrows = '$.data[*]'";
const SMALL_REPLIES: &str = "[fleet.limits]\nreply = 1000000";

/// Reads the next request, which has no body. False if the client has hung up.
async fn read_request(socket: &mut TcpStream) -> bool {
    let mut lines = BufReader::new(socket).lines();
    while let Ok(Some(line)) = lines.next_line().await {
        if line.is_empty() {
            return true;
        }
    }
    false
}

/// Serves one connection only.
async fn serve<F>(answer: impl FnOnce(TcpStream) -> F + Send + 'static) -> (String, impl Drop)
where
    F: Future<Output = ()> + Send,
{
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let server = tokio::spawn(async move {
        let (mut socket, _) = listener.accept().await.unwrap();
        assert!(read_request(&mut socket).await);
        answer(socket).await;
    });
    (url, AbortOnDropHandle::new(server))
}

async fn failure_from(bytes: impl Into<Vec<u8>>) -> Failure {
    let bytes = bytes.into();
    let (url, _server) = serve(async move |mut socket| _ = socket.write_all(&bytes).await).await;
    Client::sync(&url, SMALL_REPLIES, ROWS).call().await.unwrap_err()
}

#[track_caller]
fn assert_uncertain(failure: &Failure, category: Category, says: &str) {
    assert_eq!((failure.category, failure.uncertain), (category, true), "{failure}");
    assert!(failure.message.contains(says), "{failure}");
}

#[tokio::test]
async fn html_is_an_invalid_response_that_is_quoted_briefly() {
    let page = format!("<html>\n  <h1>\x1b[2JSign in</h1>{}</html>", "x".repeat(50_000));

    let failure = failure_from(format!("HTTP/1.1 200 OK\r\n\r\n{page}")).await;

    assert_uncertain(&failure, Category::InvalidResponse, "not JSON");
    assert!(failure.message.contains("<html> <h1> [2JSign in") && failure.message.len() < 700);
}

#[tokio::test]
async fn text_is_fine_for_an_action_that_reads_nothing() {
    let provider = Provider::start(async |_| ([("content-type", "application/json")], "OK")).await;

    let reply = Client::action(provider.url(), "", "path = '/'").call().await.unwrap();

    assert_eq!((&*reply.body.tree(), reply.result.is_none()), (&json!("OK"), true));
}

#[tokio::test]
async fn half_a_body_is_an_invalid_response() {
    for (rest, says) in [
        ("content-length: 99\r\n\r\n{\"data\": []}", "cut off"),
        ("transfer-encoding: chunked\r\n\r\nc\r\n{\"data\": []}\r\n", "cut off"),
        ("content-encoding: gzip\r\n\r\n{\"data\": []}", "unreadable"),
        ("\r\n{\"data\": [1, 2", "not JSON"),
    ] {
        let failure = failure_from(format!("HTTP/1.1 200 OK\r\n{rest}")).await;
        assert_uncertain(&failure, Category::InvalidResponse, says);
    }
}

#[tokio::test]
async fn an_error_keeps_its_category_and_wait_when_its_body_is_cut_off() {
    let failure =
        failure_from("HTTP/1.1 429 No\r\nretry-after: 7\r\ncontent-length: 9\r\n\r\n{").await;

    assert_eq!((failure.category, failure.uncertain), (Category::RateLimited, false));
    assert_eq!(failure.retry_after, Some(Duration::from_secs(7)));
}

#[tokio::test]
async fn json_nested_too_deeply_is_refused() {
    let (open, close) = ("[".repeat(100_000), "]".repeat(100_000));

    let failure = failure_from(format!("HTTP/1.1 200 OK\r\n\r\n{{\"data\": {open}{close}}}")).await;

    assert_uncertain(&failure, Category::InvalidResponse, "128");
}

#[tokio::test]
async fn an_endless_body_is_dropped_at_the_size_limit() {
    static WRITTEN: AtomicUsize = AtomicUsize::new(0);
    let (url, _server) = serve(async |mut socket| {
        socket.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await.unwrap();
        while let Ok(bytes) = socket.write(&[b' '; 65_536]).await {
            WRITTEN.fetch_add(bytes, Ordering::Relaxed);
        }
    })
    .await;

    let failure = Client::sync(&url, SMALL_REPLIES, ROWS).call().await.unwrap_err();

    assert_uncertain(&failure, Category::InvalidResponse, "fleet.limits.reply");
    // The sockets' buffers take some more.
    assert!(WRITTEN.load(Ordering::Relaxed) < 50_000_000);
}

#[tokio::test]
async fn an_announced_giant_is_refused_unread() {
    let failure = failure_from("HTTP/1.1 200 OK\r\ncontent-length: 99999999999999\r\n\r\n").await;

    assert_uncertain(&failure, Category::InvalidResponse, "fleet.limits.reply");
}

#[tokio::test]
async fn a_gzip_bomb_is_dropped_at_the_size_limit() {
    let mut reply = b"HTTP/1.1 200 OK\r\ncontent-encoding: gzip\r\n\r\n".to_vec();
    // A gzip header and the start of a deflate block, in which each zero byte is 1,032 more zeros.
    reply.extend(b"\x1f\x8b\x08\0\0\0\0\0\0\xff");
    reply.extend(b"\xec\xc1\x01\x01\x00\x00\x00\x80\x90\xfe\xaf\xee\x08\x0a");
    reply.resize(900_000, 0);

    let failure = failure_from(reply).await;

    assert_uncertain(&failure, Category::InvalidResponse, "fleet.limits.reply");
}

#[tokio::test]
async fn a_byte_a_second_runs_into_the_timeout() {
    for start in ["HTTP/1.1 200 OK\r\nx-slow: ", "HTTP/1.1 200 OK\r\n\r\n"] {
        let (url, _server) = serve(async |mut socket| {
            socket.write_all(start.as_bytes()).await.unwrap();
            while socket.write_all(b"1").await.is_ok() {
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
        })
        .await;

        let failure = Client::sync(&url, "timeout = '1500ms'", ROWS).call().await.unwrap_err();

        assert_uncertain(&failure, Category::Timeout, "within 1.5s");
    }
}

#[tokio::test]
async fn a_hang_up_is_uncertain_but_a_refused_connection_is_not() {
    assert_uncertain(&failure_from("").await, Category::Network, "no reply");

    // Bound, so that the port stays ours, but not listening.
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let url = format!("http://{}", socket.local_addr().unwrap());
    let failure = Client::sync(&url, "query = { key = '${KEY}' }", ROWS).call().await.unwrap_err();

    assert_eq!((failure.category, failure.uncertain), (Category::Network, false));
    assert_clean(&failure.message);
}

#[tokio::test]
async fn one_connection_serves_call_after_call() {
    let (url, _server) = serve(async |mut socket| {
        let reply = b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\n{}";
        while socket.write_all(reply).await.is_ok() && read_request(&mut socket).await {}
    })
    .await;
    let client = Client::action(&url, "", "path = '/'");

    for _ in 0..20 {
        assert_eq!(client.call().await.unwrap().status, 200);
    }
}
