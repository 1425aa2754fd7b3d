//! The dashboard's files, which are built into the program.

const SCRIPT: &str = "text/javascript; charset=utf-8";
const FILES: [(&str, &str, &str); 9] = [
    ("/", "text/html; charset=utf-8", include_str!("index.html")),
    ("/style.css", "text/css; charset=utf-8", include_str!("style.css")),
    ("/icon.svg", "image/svg+xml", include_str!("icon.svg")),
    ("/main.js", SCRIPT, include_str!("main.js")),
    ("/common.js", SCRIPT, include_str!("common.js")),
    ("/overview.js", SCRIPT, include_str!("overview.js")),
    ("/caller.js", SCRIPT, include_str!("caller.js")),
    ("/changes.js", SCRIPT, include_str!("changes.js")),
    ("/days.js", SCRIPT, include_str!("days.js")),
];

/// Callers' names are shown here, so nothing but our own files may run, and no text becomes markup.
pub const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'";

/// Its content type, and its content.
pub fn file(path: &str) -> Option<(&'static str, &'static str)> {
    FILES.into_iter().find(|(own, ..)| *own == path).map(|(_, kind, content)| (kind, content))
}
