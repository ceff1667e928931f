//! The value of `--url`.

use ureq::http::Uri;

pub struct Url {
    /// Without credentials, so that it can be shown.
    pub base: String,
    pub host: String,
    pub credentials: Option<String>,
}

impl Url {
    pub fn parse(text: &str) -> Option<Self> {
        let text = text.trim();
        let uri: Uri = if text.contains("://") { text.parse() } else { format!("http://{text}").parse() }.ok()?;
        let scheme = uri.scheme_str().filter(|scheme| matches!(*scheme, "http" | "https"))?;
        let authority = uri.authority()?.as_str();
        let (credentials, address) = authority.rsplit_once('@').unzip();
        // An `@` further on belongs to a password with a slash in it, which must not be taken for a host.
        let prefix = uri.path_and_query().map_or("", |rest| rest.as_str()).trim_end_matches('/');
        (!prefix.contains(['@', '?']) && !text.contains('#')).then_some(Self {
            base: format!("{scheme}://{}{}", address.unwrap_or(authority), prefix.trim_end_matches("/api")),
            host: uri.host()?.into(),
            credentials: credentials.map(Into::into),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_url_that_is_shown_has_no_password() {
        for text in ["http://ann:p%40ss@plant:15672/api/", "ann:p%40ss@plant:15672"] {
            let url = Url::parse(text).unwrap();
            assert_eq!((&*url.base, url.credentials.as_deref()), ("http://plant:15672", Some("ann:p%40ss")));
        }
        assert!(
            ["amqp://plant", "http://ann:12/34@plant", "http://ann:1#2@plant"]
                .map(Url::parse)
                .iter()
                .all(Option::is_none)
        );
    }
}
