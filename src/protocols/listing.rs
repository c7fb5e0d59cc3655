//! Asks a provider which models it has.

use std::time::Duration;

use serde_json::Value;
use url::Url;

use super::error::ProviderError;
use super::framer::SIZE_LIMIT;
use super::http::{Client, HeaderMap, StatusCode};
use super::json::{is_error, items, text};
use super::llm::stream::{accepted, read_up_to};
use crate::model::TurnErrorKind;

const TIMEOUT: Duration = Duration::from_secs(8);
const MAX_PAGES: usize = 50;

/// `None` if the provider has no listing, which does not make it dead.
pub async fn list(
    http: &Client,
    url: Url,
    headers: &HeaderMap,
) -> Result<Option<Vec<String>>, ProviderError> {
    let late = || ProviderError::new(TurnErrorKind::Network, "The provider did not list its models in time");
    tokio::time::timeout(TIMEOUT, pages(http, url, headers)).await.map_err(|_| late())?
}

async fn pages(http: &Client, url: Url, headers: &HeaderMap) -> Result<Option<Vec<String>>, ProviderError> {
    let (mut models, mut next) = (Vec::new(), url.clone());
    for _ in 0..MAX_PAGES {
        let response =
            http.get(next).headers(headers.clone()).send().await.map_err(ProviderError::transport)?;
        if let StatusCode::NOT_FOUND | StatusCode::METHOD_NOT_ALLOWED | StatusCode::NOT_IMPLEMENTED =
            response.status()
        {
            return Ok(None);
        }
        let mut body = Vec::new();
        read_up_to(SIZE_LIMIT, &mut accepted(response).await?, &mut body)
            .await
            .map_err(ProviderError::transport)?;
        let page: Value = serde_json::from_slice(&body).map_err(|_| {
            ProviderError::new(TurnErrorKind::Protocol, "The provider's list of models is not JSON")
        })?;
        if is_error(&page["error"]) {
            return Err(ProviderError::in_stream(&page.to_string()));
        }
        // Together sends a bare array, and Gemini a prefix that its chat route does not need.
        let entries = items(page.get("data").unwrap_or(&page)).iter();
        let ids = entries.map(|entry| text(&entry["id"])).map(|id| id.strip_prefix("models/").unwrap_or(id));
        models.extend(ids.filter(|id| !id.is_empty()).map(str::to_owned));
        let Some(last) = page["last_id"].as_str().filter(|_| page["has_more"] == true) else { break };
        next = url.clone();
        next.query_pairs_mut().append_pair("after_id", last);
    }
    Ok(Some(models))
}
