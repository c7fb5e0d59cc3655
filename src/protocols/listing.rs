//! Asks a provider which models it has, at its `/models` route.
//!
//! `Text`, `Object` and `List` are lenient field types: each reads a JSON value of the wrong type as if the
//! field were missing.

use std::time::Duration;

use serde::Deserialize;
use serde_json::Value;
use url::Url;

use super::error::ProviderError;
use super::framer::SIZE_LIMIT;
use super::http::{Client, HeaderMap, StatusCode};
use super::json::is_error;
use super::lenient::{List, Object, Text};
use super::response::{accepted, read_up_to};
use crate::model::TurnErrorKind;

/// The limit for the whole listing, with all of its pages.
const TIMEOUT: Duration = Duration::from_secs(8);
const MAX_PAGES: usize = 50;
/// The statuses with which a server says that it has no such route.
const NO_LISTING: [StatusCode; 3] =
    [StatusCode::NOT_FOUND, StatusCode::METHOD_NOT_ALLOWED, StatusCode::NOT_IMPLEMENTED];

/// One page of a listing. Anthropic's listing has several pages.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Page {
    data: List<ListedModel>,
    has_more: Value,
    last_id: Text,
    error: Value,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ListedModel {
    id: Text,
}

/// The ids of the provider's models. Gives `None` if the provider has no `/models` route, which many working
/// providers lack.
pub async fn list(
    http: &Client,
    url: Url,
    headers: &HeaderMap,
) -> Result<Option<Vec<String>>, ProviderError> {
    match tokio::time::timeout(TIMEOUT, read_pages(http, url, headers)).await {
        Ok(models) => models,
        Err(_) => {
            Err(ProviderError::new(TurnErrorKind::Network, "The provider did not list its models in time"))
        }
    }
}

async fn read_pages(
    http: &Client,
    url: Url,
    headers: &HeaderMap,
) -> Result<Option<Vec<String>>, ProviderError> {
    let mut models = Vec::new();
    let mut page_url = url.clone();
    for _ in 0..MAX_PAGES {
        let request = http.get(page_url).headers(headers.clone());
        let response = request.send().await.map_err(ProviderError::transport)?;
        if NO_LISTING.contains(&response.status()) {
            return Ok(None);
        }
        // `accepted` turns any other unsuccessful status into an error.
        let mut response = accepted(response).await?;
        let mut body = Vec::new();
        read_up_to(SIZE_LIMIT, &mut response, &mut body).await.map_err(ProviderError::transport)?;

        let page = parse_page(&body)?;
        for model in page.data.iter() {
            // Gemini lists its models with a prefix that its chat route does not need.
            let id = model.id.strip_prefix("models/").unwrap_or(&model.id);
            if !id.is_empty() {
                models.push(id.to_owned());
            }
        }
        if page.has_more != true || page.last_id.is_empty() {
            break;
        }
        page_url = url.clone();
        page_url.query_pairs_mut().append_pair("after_id", &page.last_id);
    }
    Ok(Some(models))
}

fn parse_page(body: &[u8]) -> Result<Page, ProviderError> {
    // The provider Together AI sends a bare array of models.
    let parsed = if body.trim_ascii_start().starts_with(b"[") {
        serde_json::from_slice(body).map(|data| Page { data, ..Page::default() })
    } else {
        serde_json::from_slice::<Object<Page>>(body).map(|page| page.0)
    };
    let Ok(page) = parsed else {
        return Err(ProviderError::new(TurnErrorKind::Protocol, "The provider's list of models is not JSON"));
    };
    // `in_stream` reads any error that came with a successful status, streamed or not.
    if is_error(&page.error) {
        return Err(ProviderError::in_stream(&String::from_utf8_lossy(body)));
    }
    Ok(page)
}
