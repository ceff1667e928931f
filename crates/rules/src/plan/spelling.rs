//! Gives a document one spelling, so that a patch meets the keys that it means, and secrets are in one place.

use serde_json::Value;

use super::{Document, LINK, ROUTE, address};
use crate::Mistake;

/// How a key is spelt inside the router. The names of links and routes, and the fields of `set`, stay as they are.
pub fn key_spelling(key: &str) -> String {
    key.trim().to_lowercase().replace('-', "_")
}

pub(crate) fn make_uniform(document: Document) -> Result<Document, Mistake> {
    let mut document = respell_table(document, &mut Vec::new())?;
    for (name, link) in links_mut(&mut document) {
        if link.get("tls").is_some_and(|tls| tls == true || tls == "true") {
            link.insert("tls".into(), Document::new().into());
        }
        move_login_out_of_url(name, link)?;
    }
    Ok(document)
}

pub(crate) fn links_mut(document: &mut Document) -> impl Iterator<Item = (&String, &mut Document)> {
    let links = document.get_mut(LINK).and_then(Value::as_object_mut).into_iter().flatten();
    links.filter_map(|(name, link)| Some((name, link.as_object_mut()?)))
}

fn respell_table(table: Document, path: &mut Vec<String>) -> Result<Document, Mistake> {
    let holds_names = matches!(&path[..], [section] if section == LINK || section == ROUTE);
    let mut respelt = Document::new();
    for (key, value) in table {
        let key = if holds_names { key } else { key_spelling(&key) };
        path.push(key.clone());
        if respelt.insert(key, respell(value, path)?).is_some() {
            return Err(Mistake {
                path: path.clone(),
                text: "it is there twice, in two spellings (remove one)".into(),
            });
        }
        path.pop();
    }
    Ok(respelt)
}

fn respell(value: Value, path: &mut Vec<String>) -> Result<Value, Mistake> {
    match value {
        value if matches!(&path[..], [section, _, key] if section == ROUTE && key == "set") => Ok(value),
        Value::Object(table) => respell_table(table, path).map(Value::Object),
        Value::Array(items) => items.into_iter().map(|item| respell(item, path)).collect(),
        value => Ok(value),
    }
}

pub(super) fn move_login_out_of_url(name: &str, link: &mut Document) -> Result<(), Mistake> {
    let mistake = |key: &str, text: String| Mistake::at([LINK, name, key], text);
    let Some(url) = link.get("url").and_then(Value::as_str) else { return Ok(()) };
    let (url, login) = address::split_login(url).map_err(|text| mistake("url", text.into()))?;
    link.insert("url".into(), url.into());
    for (key, text) in ["username", "password"].into_iter().zip(login) {
        if let Some(text) = text
            && link.insert(key.into(), text.as_str().into()).is_some_and(|other| other != text)
        {
            return Err(mistake(key, format!("the URL has a {key} too (remove one)")));
        }
    }
    Ok(())
}
