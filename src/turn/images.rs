//! Which images a turn takes. The same rules apply when images are attached and when they are sent.

use base64::prelude::{BASE64_STANDARD, Engine};
use url::Url;

use super::context::without_credentials;
use crate::model::{Attached, Attachment, AttachmentKind, Capabilities, LeftOut};

/// The most images in one turn.
const MAX_IMAGES: usize = 8;
/// The most that one turn's images may add to a request, in characters of their URLs.
const MAX_TOTAL_SIZE: usize = 3 << 20;
/// The longest link to an image, in bytes.
const MAX_LINK_LENGTH: usize = 8 << 10;
const DATA_SCHEME: &str = "data:";

/// Checks and normalises an image that is given as a link or as a `data:` URL.
///
/// Providers reject a whole request for one bad image, so a bad one is left out here instead.
pub fn read_image(url: &str) -> Result<Attachment, LeftOut> {
    let url = url.trim();
    if url.len() > MAX_TOTAL_SIZE {
        return Err(LeftOut::TooLarge);
    }
    match url.split_at_checked(DATA_SCHEME.len()) {
        Some((scheme, rest)) if scheme.eq_ignore_ascii_case(DATA_SCHEME) => read_embedded(rest),
        _ => read_link(url),
    }
}

/// Reads an `http(s)` link, and removes any user name and password from it.
fn read_link(url: &str) -> Result<Attachment, LeftOut> {
    let mut link = Url::parse(url).map_err(|_| LeftOut::Malformed)?;
    if !matches!(link.scheme(), "http" | "https") || url.len() > MAX_LINK_LENGTH {
        return Err(LeftOut::Malformed);
    }
    // These fail only for a URL with no host, and an http(s) URL always has one.
    let _ = link.set_username("");
    let _ = link.set_password(None);
    // The provider needs a signed link's parameters, but other people are shown the link without them.
    let public_link = without_credentials(link.as_str());
    Ok(Attachment::new(AttachmentKind::Image, "image".into(), Some(public_link), link.as_str().into()))
}

/// Reads what follows `data:` in an embedded image, such as `image/png;base64,iVBOR…`.
fn read_embedded(after_scheme: &str) -> Result<Attachment, LeftOut> {
    let (header, data) = after_scheme.split_once(',').ok_or(LeftOut::Malformed)?;
    let header = header.to_ascii_lowercase();
    let media_type = match header.split(';').next().unwrap_or_default() {
        "image/jpg" => "image/jpeg",
        known @ ("image/png" | "image/jpeg" | "image/gif" | "image/webp") => known,
        other if other.starts_with("image/") => return Err(LeftOut::Format),
        _ => return Err(LeftOut::Malformed),
    };
    // The `base64` command and mail programs wrap their output in lines.
    let data: String = data.split_ascii_whitespace().collect();
    if !header.ends_with(";base64") || data.is_empty() || BASE64_STANDARD.decode(&data).is_err() {
        return Err(LeftOut::Malformed);
    }
    let url = format!("data:{media_type};base64,{data}");
    Ok(Attachment::new(AttachmentKind::Image, media_type.into(), None, url.into()))
}

/// Joins what was attached `earlier` with what is attached `now`, within a turn's limits on images.
///
/// An image that does not fit is left out, and a later, smaller one may still be kept. With `prefers_new_images`,
/// the new images are considered before the earlier ones. Text attachments, here called pages, are all kept.
pub fn merge_attachments(earlier: Attached, now: Attached, prefers_new_images: bool) -> Attached {
    // `left_out` counts the images that were left out, for each reason.
    let mut all = Attached { items: Vec::new(), left_out: earlier.left_out };
    for (reason, count) in now.left_out {
        *all.left_out.entry(reason).or_default() += count;
    }
    let (earlier_images, earlier_pages): (Vec<_>, Vec<_>) =
        earlier.items.into_iter().partition(Attachment::is_image);
    let (new_images, new_pages): (Vec<_>, Vec<_>) = now.items.into_iter().partition(Attachment::is_image);
    all.items.extend(earlier_pages);
    all.items.extend(new_pages);

    let by_priority =
        if prefers_new_images { [new_images, earlier_images] } else { [earlier_images, new_images] };
    let mut count = 0;
    let mut size = 0;
    for image in by_priority.into_iter().flatten() {
        if count == MAX_IMAGES {
            all.leave_out(LeftOut::TooMany);
        } else if size + image.size > MAX_TOTAL_SIZE {
            all.leave_out(LeftOut::TooLarge);
        } else {
            count += 1;
            size += image.size;
            all.items.push(image);
        }
    }
    all
}

/// Whether a backend takes `image`. All take an embedded image, but only some take a link.
pub fn is_image_supported(image: &Attachment, capabilities: &Capabilities) -> bool {
    let Some(link) = &image.url else { return true };
    capabilities.image_links.iter().any(|prefix| link.starts_with(prefix))
}
