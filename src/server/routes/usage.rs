//! Routes that report usage and budgets.
//!
//! A budget is a person's limits, with what they have used of them.

use std::sync::Arc;

use actix_web::web::{Data, Json, Query, ReqData};
use actix_web::{HttpResponse, get};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::csv_export::{self, RecordFormat};
use crate::accounts::{Budget, today};
use crate::conversations::Principal;
use crate::model::Spending;
use crate::server::Server;
use crate::server::access::Admin;
use crate::server::body::parameter;
use crate::server::error::ApiError;

/// A provider's prices are for this many tokens.
const TOKENS_PER_PRICE: f64 = 1e6;
const CSV_HEADER: &[u8] =
    b"day,user,provider,model,turns,input_tokens,output_tokens,estimated_tokens,cost,user_name\n";

/// The days that a report covers, and its format.
#[derive(Deserialize, IntoParams)]
pub struct UsageQuery {
    /// The first day, as YYYY-MM-DD in UTC. Default: the first of `to`'s month.
    from: Option<String>,
    /// The last day. Default: today.
    to: Option<String>,
    #[serde(default)]
    #[param(inline)]
    format: RecordFormat,
}

/// A usage report.
#[derive(Serialize, ToSchema)]
pub struct UsageList {
    usage: Vec<UsageRow>,
}

/// What one person used of one model on one day.
#[derive(Serialize, ToSchema)]
pub struct UsageRow {
    #[serde(flatten)]
    spending: Spending,
    /// The name of `user`, even if they have been removed.
    user_name: Arc<str>,
}

/// Read usage by day, person and model: everyone's for an admin, else your own
#[utoipa::path(operation_id = "readUsage", params(UsageQuery), responses((status = 200, description = "The sums", body = UsageList)))]
#[get("/api/usage")]
pub async fn report(
    server: Data<Server>,
    principal: ReqData<Principal>,
    admin: Option<Admin>,
    Query(query): Query<UsageQuery>,
) -> Result<HttpResponse, ApiError> {
    const NOT_A_DAY: &str = "`from` and `to` must be days, such as 2027-01-31";
    let to = parameter(query.to, NOT_A_DAY)?.unwrap_or_else(today);
    let from = parameter(query.from, NOT_A_DAY)?.unwrap_or(to.first_of_month());
    let mut usage = Vec::new();
    for mut spending in server.store.usage(from, to).await? {
        if admin.is_some() || spending.user == principal.user {
            spending.cost = cost(&server, &spending);
            usage.push(UsageRow { user_name: server.accounts.users.name_of(&spending.user), spending });
        }
    }
    Ok(match query.format {
        RecordFormat::Json => HttpResponse::Ok().json(UsageList { usage }),
        RecordFormat::Csv => {
            let rows = csv_export::rows(usage.into_iter().map(csv_cells));
            csv_export::download("greenroom-usage.csv").body([CSV_HEADER, &rows].concat())
        }
    })
}

/// The cost of `spending` at the provider's present prices, if it has one for the model.
fn cost(server: &Server, spending: &Spending) -> Option<f64> {
    let provider = server.providers.catalog.get(&spending.provider).ok()?;
    let price = provider.prices.get(&spending.model)?;
    let input = price.input * spending.input_tokens as f64;
    let output = price.output * spending.output_tokens as f64;
    Some((input + output) / TOKENS_PER_PRICE)
}

/// A row's cells in the order of [`CSV_HEADER`]. Text that people chose is made safe to open in a spreadsheet.
fn csv_cells(UsageRow { mut spending, user_name }: UsageRow) -> (Spending, String) {
    spending.provider = csv_export::text(&spending.provider);
    spending.model = csv_export::text(&spending.model);
    (spending, csv_export::text(&user_name))
}

/// The budgets that the caller may see.
#[derive(Serialize, ToSchema)]
pub struct BudgetList {
    budgets: Vec<Budget>,
}

/// Read limits and what has been spent against them: everyone's for an admin, else your own
#[utoipa::path(operation_id = "readBudgets", responses((status = 200, description = "One for each person", body = BudgetList)))]
#[get("/api/budgets")]
pub async fn budgets(
    server: Data<Server>,
    principal: ReqData<Principal>,
    admin: Option<Admin>,
) -> Result<Json<BudgetList>, ApiError> {
    let mut people = server.accounts.users.people();
    people.retain(|person| admin.is_some() || person.id == principal.user);
    // Measuring storage is costly, so it waits in the store's fair queue.
    let quotas = server.accounts.quotas.clone();
    let measuring = async move { Ok(quotas.budgets(people).await?) };
    Ok(Json(BudgetList { budgets: server.fairness.queues.store.run(&principal.user, measuring).await? }))
}
