//! Which images a turn takes: one rule, when they are attached and again when they are sent.

use base64::prelude::{BASE64_STANDARD, Engine};
use url::Url;

use crate::model::{Attached, Attachment, AttachmentKind, Capabilities, LeftOut};

const MAX_IMAGES: usize = 8;
/// Characters of URL, which is what a request's body must carry.
const MAX_SIZE: usize = 3 << 20;
const LONGEST_LINK: usize = 8 << 10;

/// Providers refuse a whole request over one bad image, so each is checked, and put in one spelling.
pub fn read_image(url: &str) -> Result<Attachment, LeftOut> {
    let url = url.trim();
    if url.len() > MAX_SIZE {
        return Err(LeftOut::TooLarge);
    }
    let image =
        |title: &str, link, url: &str| Attachment::new(AttachmentKind::Image, title.into(), link, url.into());
    let Some((head, data)) =
        url.split_once(',').filter(|_| url.get(..5).is_some_and(|s| s.eq_ignore_ascii_case("data:")))
    else {
        let link = Url::parse(url)
            .ok()
            .filter(|link| matches!(link.scheme(), "http" | "https") && url.len() <= LONGEST_LINK);
        let mut link = link.ok_or(LeftOut::Malformed)?;
        let _ = (link.set_username(""), link.set_password(None));
        return Ok(image("image", Some(super::without_credentials(link.as_str())), link.as_str()));
    };
    let head = head[5..].to_ascii_lowercase();
    let media_type = match head.split(';').next().unwrap_or_default() {
        "image/jpg" => "image/jpeg",
        known @ ("image/png" | "image/jpeg" | "image/gif" | "image/webp") => known,
        other if other.starts_with("image/") => return Err(LeftOut::Format),
        _ => return Err(LeftOut::Malformed),
    };
    // `base64` and mail programs wrap their lines.
    let data: String = data.split_ascii_whitespace().collect();
    if !head.ends_with(";base64") || data.is_empty() || BASE64_STANDARD.decode(&data).is_err() {
        return Err(LeftOut::Malformed);
    }
    Ok(image(media_type, None, &format!("data:{media_type};base64,{data}")))
}

/// Joins what was attached `earlier` with what is attached `now`. An image that does not fit is
/// skipped, and a later, smaller one still goes. With `now_first`, the new ones have the first claim.
pub fn gather(earlier: Attached, now: Attached, now_first: bool) -> Attached {
    let mut all = Attached { items: Vec::new(), left_out: earlier.left_out };
    now.left_out.into_iter().for_each(|(why, count)| *all.left_out.entry(why).or_default() += count);
    let [(context, images), (more_context, more_images)] = [earlier.items, now.items]
        .map(|items| items.into_iter().partition::<Vec<_>, _>(|item| !item.is_image()));
    all.items.extend(context.into_iter().chain(more_context));

    let (mut count, mut size) = (0, 0);
    for image in if now_first { [more_images, images] } else { [images, more_images] }.into_iter().flatten() {
        if count == MAX_IMAGES {
            all.leave_out(LeftOut::TooMany);
        } else if size + image.size > MAX_SIZE {
            all.leave_out(LeftOut::TooLarge);
        } else {
            (count, size) = (count + 1, size + image.size);
            all.items.push(image);
        }
    }
    all
}

pub fn is_taken(image: &Attachment, capabilities: &Capabilities) -> bool {
    image.url.as_ref().is_none_or(|link| capabilities.image_links.iter().any(|start| link.starts_with(start)))
}
