//! The spellings of names and paths that Pulsar's clients have kept from earlier times.

use axum::http::{Request, Uri};

/// A name may have a cluster between its tenant and its namespace. With this one's, or `global`, it is the same name.
pub(crate) fn without_cluster(own: &str, name: &str, parts_without: usize) -> Option<String> {
    let (scheme, path) = name.split_at(name.find("://").map_or(0, |at| at + "://".len()));
    let (tenant, rest) = path.split_once('/').filter(|_| path.split('/').count() > parts_without)?;
    let (_, rest) = rest.split_once('/').filter(|(cluster, _)| [own, "global"].contains(cluster))?;
    Some(format!("{scheme}{tenant}/{rest}"))
}

const FIRST_VERSION: [(&str, &str); 6] = [
    ("/admin/persistent/", "/admin/v2/persistent/"),
    ("/admin/non-persistent/", "/admin/v2/non-persistent/"),
    ("/admin/namespaces/", "/admin/v2/namespaces/"),
    ("/admin/schemas/", "/admin/v2/schemas/"),
    ("/lookup/v2/destination/persistent/", "/lookup/v2/topic/persistent/"),
    ("/lookup/v2/destination/non-persistent/", "/lookup/v2/topic/non-persistent/"),
];

fn in_second_version(cluster: &str, path: &str) -> Option<String> {
    let (start, rest) = FIRST_VERSION.iter().find_map(|(old, new)| Some((new, path.strip_prefix(old)?)))?;
    let rest = without_cluster(cluster, rest, 2)?;
    Some(match rest.strip_suffix("/destinations").filter(|_| start.ends_with("/namespaces/")) {
        Some(namespace) => format!("{start}{namespace}/topics"),
        None => format!("{start}{rest}"),
    })
}

/// Clients form-encode names in a path, so `+` is a space. A role is left alone: many are mail addresses.
fn with_spaces(path: &str) -> Option<String> {
    let role_start = path.rfind('/').filter(|_| path.starts_with("/admin/") && path.contains("/permissions/"));
    let (names, role) = path.split_at(role_start.unwrap_or(path.len()));
    names.contains('+').then(|| format!("{}{role}", names.replace('+', "%20")))
}

pub(crate) fn respell<B>(cluster: &str, mut request: Request<B>) -> Request<B> {
    let (path, query) = (request.uri().path(), request.uri().query().unwrap_or_default());
    let newer = in_second_version(cluster, path);
    let respelled = with_spaces(newer.as_deref().unwrap_or(path)).or(newer);
    if let Some(Ok(uri)) = respelled.map(|path| Uri::try_from(format!("{path}?{query}"))) {
        *request.uri_mut() = uri;
    }
    request
}
