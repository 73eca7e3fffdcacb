//! The page at `/`: one document with its style and script inside, which loads nothing else.
//!
//! Its policy lets only that style and script run, lets it call only this broker, and has the browser
//! refuse any text as HTML. So a message that is taken for markup by mistake still does nothing.

use std::sync::LazyLock;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use hyper::header::{self, HeaderValue};
use ring::digest::{SHA256, digest};

use super::reply::{Body, Format, Response, respond};

macro_rules! style {
    () => {
        concat!(
            include_str!("style.css"),
            include_str!("table.css"),
            include_str!("chart.css"),
            include_str!("message.css"),
            include_str!("spikes.css"),
        )
    };
}

/// The files share one scope.
macro_rules! script {
    () => {
        concat!(
            // What the views are made of.
            include_str!("dom.js"),
            include_str!("format.js"),
            include_str!("text.js"),
            include_str!("api.js"),
            include_str!("address.js"),
            include_str!("copy.js"),
            include_str!("table.js"),
            include_str!("list.js"),
            include_str!("form.js"),
            include_str!("value.js"),
            include_str!("message.js"),
            include_str!("feed.js"),
            include_str!("tail.js"),
            include_str!("chart.js"),
            include_str!("shards.js"),
            include_str!("causes.js"),
            // The views.
            include_str!("overview.js"),
            include_str!("topics.js"),
            include_str!("groups.js"),
            include_str!("queues.js"),
            include_str!("transactions.js"),
            include_str!("clients.js"),
            include_str!("spikes.js"),
            include_str!("cluster.js"),
            include_str!("search.js"),
            // The frame around them.
            include_str!("status.js"),
            include_str!("main.js"),
        )
    };
}

const DOCUMENT: &str = concat!(
    include_str!("head.html"),
    concat!("<style>", style!(), "</style>\n"),
    include_str!("body.html"),
    concat!("<script type=\"module\">", script!(), "</script>\n"),
);

static POLICY: LazyLock<HeaderValue> = LazyLock::new(|| {
    // A browser hashes the text as it has parsed it, and a checkout may have other line ends.
    let hash = |text: &str| BASE64.encode(digest(&SHA256, text.replace("\r\n", "\n").as_bytes()));
    let policy = format!(
        "default-src 'none'; style-src 'sha256-{}'; script-src 'sha256-{}'; connect-src 'self'; \
         img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
         require-trusted-types-for 'script'; trusted-types 'none'",
        hash(style!()),
        hash(script!()),
    );
    policy.try_into().expect("it is ASCII")
});

pub fn response() -> Response {
    let mut response = respond(Format::Html, Body::Whole(Some(DOCUMENT.into())));
    response.headers_mut().insert(header::CONTENT_SECURITY_POLICY, POLICY.clone());
    response
}
