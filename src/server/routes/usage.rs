//! Who spent what.

use std::sync::Arc;

use actix_web::web::{Data, Json, Query, ReqData};
use actix_web::{HttpResponse, get};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::csv_export;
use super::csv_export::RecordFormat;
use crate::accounts::{Budget, today};
use crate::model::Spending;
use crate::server::Server;
use crate::server::access::{Admin, Caller};
use crate::server::body::parameter;
use crate::server::error::ApiError;

const HEADER: &[u8] =
    b"day,user,provider,model,turns,input_tokens,output_tokens,estimated_tokens,cost,user_name\n";

#[derive(Deserialize, IntoParams)]
pub struct UsageQuery {
    /// The first day, as YYYY-MM-DD in UTC. Default: the first of `to`'s month.
    from: Option<String>,
    /// The last. Default: today.
    to: Option<String>,
    #[serde(default)]
    #[param(inline)]
    format: RecordFormat,
}

#[derive(Serialize, ToSchema)]
pub struct UsageList {
    usage: Vec<UsageRow>,
}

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
    caller: ReqData<Caller>,
    admin: Option<Admin>,
    Query(query): Query<UsageQuery>,
) -> Result<HttpResponse, ApiError> {
    const WRONG: &str = "`from` and `to` must be days, such as 2027-01-31";
    let to = parameter(query.to, WRONG)?.unwrap_or_else(today);
    let mut usage =
        server.store.usage(parameter(query.from, WRONG)?.unwrap_or(to.first_of_month()), to).await?;
    usage.retain(|row| admin.is_some() || row.user == caller.user);
    for row in &mut usage {
        let price = server
            .providers
            .catalog
            .get(&row.provider)
            .ok()
            .and_then(|provider| provider.prices.get(&row.model).copied());
        row.cost = price.map(|price| {
            (price.input * row.input_tokens as f64 + price.output * row.output_tokens as f64) / 1e6
        });
    }
    let usage = usage
        .into_iter()
        .map(|spending| UsageRow { user_name: server.accounts.users.name_of(&spending.user), spending });
    let safe = |UsageRow { spending, user_name }| {
        let spending = Spending {
            provider: csv_export::text(&spending.provider),
            model: csv_export::text(&spending.model),
            ..spending
        };
        (spending, csv_export::text(&user_name))
    };
    Ok(match query.format {
        RecordFormat::Json => HttpResponse::Ok().json(UsageList { usage: usage.collect() }),
        RecordFormat::Csv => csv_export::download("greenroom-usage.csv")
            .body([HEADER, &csv_export::rows(usage.map(safe))].concat()),
    })
}

#[derive(Serialize, ToSchema)]
pub struct BudgetList {
    budgets: Vec<Budget>,
}

/// Read limits and what has been spent against them: everyone's for an admin, else your own
#[utoipa::path(operation_id = "readBudgets", responses((status = 200, description = "One for each person", body = BudgetList)))]
#[get("/api/budgets")]
pub async fn budgets(
    server: Data<Server>,
    caller: ReqData<Caller>,
    admin: Option<Admin>,
) -> Result<Json<BudgetList>, ApiError> {
    let mut people = server.accounts.users.people();
    people.retain(|person| admin.is_some() || person.id == caller.user);
    let quotas = server.accounts.quotas.clone();
    let measuring = async move { Ok(quotas.budgets(people).await?) };
    Ok(Json(BudgetList { budgets: server.fairness.queues.store.run(&caller.user, measuring).await? }))
}
