//! The formats that are read unaided. A new one is an entry in one of these lists.

use super::field::Field::*;
use super::field::Names;

/// Lines of text, written as nginx's `log_format` is. More may follow on a line.
pub const TEXT: [(&str, &str); 4] = [
    (
        "Istio",
        r#"[$start_time] "$request" $status $flags $details $termination "$failure" $received $sent $duration_ms $upstream_ms "$http_x_forwarded_for" "$http_user_agent" "$id" "$host" "$upstream" $cluster $from $to $remote_addr:$remote_port "#,
    ),
    (
        "Envoy",
        r#"[$start_time] "$request" $status $flags $received $sent $duration_ms $upstream_ms "$last_in_x_forwarded_for" "$http_user_agent" "$id" "$host""#,
    ),
    (
        "HAProxy",
        r#"$remote_addr:$remote_port [$start_time] $frontend $server $a/$b/$c/$d/$duration_ms $status $more "$request""#,
    ),
    (
        "AWS ALB",
        r#"$type $time $balancer $remote_addr:$remote_port $target $a $request_time $b $status $target_status $received $sent "$request" "$http_user_agent""#,
    ),
];

/// The first whose client is in a line reads it. A dot reaches into an object.
pub const JSON: [(&str, Names); 7] = [
    ("nginx JSON", NGINX),
    ("Caddy", CADDY),
    ("Traefik JSON", TRAEFIK),
    ("Envoy JSON", ENVOY),
    ("Cloudflare", CLOUDFLARE),
    ("Google Cloud", GOOGLE),
    ("Azure", AZURE),
];

/// Variables of a `log_format`, and the keys that people give them in JSON.
pub const NGINX: Names = &[
    (Client, &["remote_addr", "client_ip", "client", "last_in_x_forwarded_for"]),
    (ClientAndPort, &["remote_addr_and_port"]),
    (Time, &["msec", "time_iso8601", "time_local", "time", "timestamp", "@timestamp"]),
    (StartTime, &["start_time"]),
    (Request, &["request"]),
    (Method, &["request_method", "method"]),
    (Path, &["request_uri", "uri", "path", "url"]),
    (Query, &["args", "query_string", "request_query"]),
    (Host, &["host", "http_host", "vhost", "server_name"]),
    (Status, &["status"]),
    (User, &["remote_user"]),
    (
        ForwardedFor,
        &["http_x_forwarded_for", "x_forwarded_for", "x-forwarded-for", "x-forward-for"],
    ),
    (UserAgent, &["http_user_agent", "user_agent"]),
    (Referer, &["http_referer", "http_referrer", "referer"]),
    (Duration, &["request_time"]),
    (DurationMs, &["duration_ms"]),
];

const CADDY: Names = &[
    (Client, &["request.client_ip", "request.remote_ip", "request.remote_addr"]),
    (Time, &["ts"]),
    (Method, &["request.method"]),
    (Path, &["request.uri"]),
    (Host, &["request.host"]),
    (Status, &["status"]),
    (User, &["user_id"]),
    (ForwardedFor, &["request.headers.X-Forwarded-For"]),
    (UserAgent, &["request.headers.User-Agent"]),
    (Referer, &["request.headers.Referer"]),
    (Duration, &["duration"]),
];

const TRAEFIK: Names = &[
    (Client, &["ClientHost", "ClientAddr"]),
    (StartTime, &["StartUTC", "StartLocal"]),
    (Time, &["time"]),
    (Method, &["RequestMethod"]),
    (Path, &["RequestPath"]),
    (Host, &["RequestHost"]),
    (Status, &["DownstreamStatus"]),
    (User, &["ClientUsername"]),
    (UserAgent, &["request_User-Agent"]),
    (Referer, &["request_Referer"]),
    (DurationNs, &["Duration"]),
];

/// As Envoy Gateway and Istio name them.
const ENVOY: Names = &[
    (Client, &["downstream_remote_address"]),
    (StartTime, &["start_time"]),
    (Method, &["method"]),
    (Path, &["x-envoy-origin-path", "path"]),
    (Host, &[":authority", "authority"]),
    (Status, &["response_code"]),
    (ForwardedFor, &["x-forwarded-for", "x_forwarded_for"]),
    (UserAgent, &["user-agent", "user_agent"]),
    (DurationMs, &["duration"]),
];

const CLOUDFLARE: Names = &[
    (Client, &["ClientIP"]),
    (StartTime, &["EdgeStartTimestamp"]),
    (Method, &["ClientRequestMethod"]),
    (Path, &["ClientRequestURI", "ClientRequestPath"]),
    (Host, &["ClientRequestHost"]),
    (Status, &["EdgeResponseStatus"]),
    (UserAgent, &["ClientRequestUserAgent"]),
    (Referer, &["ClientRequestReferer"]),
];

const GOOGLE: Names = &[
    (Client, &["httpRequest.remoteIp"]),
    (StartTime, &["timestamp"]),
    (Method, &["httpRequest.requestMethod"]),
    (Path, &["httpRequest.requestUrl"]),
    (Status, &["httpRequest.status"]),
    (UserAgent, &["httpRequest.userAgent"]),
    (Referer, &["httpRequest.referer"]),
    (Duration, &["httpRequest.latency"]),
];

/// Application Gateway v2, and Front Door.
const AZURE: Names = &[
    (Client, &["properties.clientIP", "properties.clientIp"]),
    (Time, &["timeStamp", "time"]),
    (Method, &["properties.httpMethod"]),
    (Path, &["properties.originalRequestUriWithArgs", "properties.requestUri"]),
    (Host, &["properties.originalHost"]),
    (Status, &["properties.httpStatus", "properties.httpStatusCode"]),
    (UserAgent, &["properties.userAgent"]),
    (Duration, &["properties.timeTaken"]),
];

/// The columns of W3C's extended format, as CloudFront and IIS write it.
pub const W3C: Names = &[
    (Client, &["c-ip"]),
    (Method, &["cs-method"]),
    (Path, &["cs-uri-stem", "cs-uri"]),
    (Query, &["cs-uri-query"]),
    (Host, &["x-host-header", "cs-host", "cs(Host)"]),
    (Status, &["sc-status"]),
    (User, &["cs-username"]),
    (ForwardedFor, &["x-forwarded-for", "cs(X-Forwarded-For)"]),
    (UserAgent, &["cs(User-Agent)"]),
    (Referer, &["cs(Referer)"]),
    (Duration, &["time-taken"]),
];
