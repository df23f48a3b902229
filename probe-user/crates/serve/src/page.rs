//! The web page's files, as they are in `web/`. Nothing is built, so the binary needs no Node.

use axum::{Router, http::header, routing::get};
use pathprobe_export::html::THEME;

use crate::access::Served;

macro_rules! files {
    ($($name:literal)*) => { [$((concat!("/", $name), include_str!(concat!("../web/", $name)))),*] };
}

pub fn router() -> Router<Served> {
    let files = files!(
        "api.js" "app.js" "cert.js" "coverage.js" "dom.js" "findings.js" "graph.js" "icon.svg"
        "list.js" "messages.js" "page.css" "pathway.js" "waterfall.js" "words.js"
    );
    let others = [("/", include_str!("../web/index.html")), ("/theme.css", THEME)];
    files.into_iter().chain(others).fold(Router::new(), |router, (path, text)| {
        let kind = match path.rsplit('.').next() {
            Some("js") => "text/javascript; charset=utf-8",
            Some("css") => "text/css; charset=utf-8",
            Some("svg") => "image/svg+xml",
            _ => "text/html; charset=utf-8",
        };
        router.route(path, get(async move || ([(header::CONTENT_TYPE, kind)], text)))
    })
}
