//! The JSON API, with a file for each kind of thing.
//!
//! | Module | Job |
//! | --- | --- |
//! | `conversations` | Create, read, change and delete a conversation |
//! | `lists` | List and search conversations, and list threads |
//! | `turns` | Send a message, follow events, and cancel |
//! | `attachments` | Pages, PDFs and images |
//! | `branches` | Forks and threads |
//! | `export` | A whole conversation as a file, or one step in full |
//! | `members` | Who a conversation is shared with |
//! | `pending` | Open cards, grants and past decisions |
//! | `providers` | List providers, test one (`ping`), and choose a default |
//! | `added` | The providers that admins add while the server runs |
//! | `people` | Accounts and preferences. `erase` deletes a removed person's conversations |
//! | `tokens` | Access tokens and recovery links |
//! | `usage` | Usage reports and budgets |
//! | `audit` | The audit log |
//! | `csv_export` | CSV for `usage` and `audit`. It has no route |
//! | `render` | Markdown to HTML |
//! | `status` | The health check, the metrics and the present load |

mod added;
pub mod attachments;
mod audit;
mod branches;
mod conversations;
mod csv_export;
mod export;
mod lists;
mod members;
pub mod pending;
pub mod people;
mod providers;
mod render;
mod status;
mod tokens;
pub mod turns;
mod usage;

use utoipa_actix_web::service_config::ServiceConfig;

/// Adds the routes to the application, and to its OpenAPI document.
pub fn register(routes: &mut ServiceConfig) {
    routes
        .service(turns::send)
        .service(turns::events)
        .service(turns::cancel)
        .service(turns::regenerate)
        .service(turns::continue_answer)
        .service(turns::preview)
        .service(conversations::create)
        .service(lists::list)
        .service(conversations::read)
        .service(conversations::edit)
        .service(conversations::delete)
        .service(attachments::attach)
        .service(attachments::read)
        .service(attachments::detach)
        .service(branches::fork)
        .service(branches::create_thread)
        .service(lists::threads)
        .service(export::export)
        .service(export::step)
        .service(pending::list)
        .service(pending::answer)
        .service(pending::grants)
        .service(pending::revoke)
        .service(pending::decisions)
        .service(providers::list)
        .service(providers::ping)
        .service(providers::set_default)
        .service(added::presets)
        .service(added::set)
        .service(added::remove)
        .service(people::me)
        .service(people::preferences)
        .service(people::update_preferences)
        .service(people::list)
        .service(people::add)
        .service(people::change)
        .service(people::remove)
        .service(people::erase)
        .service(tokens::list)
        .service(tokens::issue)
        .service(tokens::revoke)
        .service(tokens::end_all)
        .service(tokens::make_recovery_link)
        .service(members::list)
        .service(members::share)
        .service(members::unshare)
        .service(audit::read)
        .service(usage::report)
        .service(usage::budgets)
        .service(render::render)
        .service(status::health)
        .service(status::load)
        .service(status::metrics);
}
