//! A link's QR code.

use axum::Json;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use qrcode::render::svg;
use qrcode::{Color, QrCode};
use serde::Deserialize;
use utoipa::{IntoParams, ToSchema};

use super::{InPath, OnDomain, read};
use crate::auth::Reader;
use crate::extract::Query;
use crate::values::within;
use crate::{App, Problem};

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(crate) struct Picture {
    domain: Option<String>,
    /// By default, `svg`.
    #[param(inline)]
    format: Option<Format>,
    /// The least width, in pixels. It is rounded up so that each square is whole.
    #[param(minimum = 64, maximum = 4096, default = 512)]
    size: Option<u32>,
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
enum Format {
    Svg,
    Png,
}

/// The white squares that scanners need on each side.
const QUIET_ZONE: usize = 4;

/// Draw a link's QR code
#[utoipa::path(get, path = "/urls/{code}/qr", tag = "links", security(("key" = ["read"])),
    params(InPath, Picture), responses((status = 200, content(("image/svg+xml"), ("image/png")))))]
pub(crate) async fn show_qr_code(
    api: State<App>,
    caller: Reader,
    code: InPath,
    Query(Picture { domain, format, size }): Query<Picture>,
) -> Result<Response, Problem> {
    let size = within("size", size.unwrap_or(512), 64..=4096)?;
    let Json(link) = read::show_link(api, caller, code, Query(OnDomain { domain })).await?;
    let failed = |cause: &dyn std::error::Error| Problem::new(StatusCode::INTERNAL_SERVER_ERROR, cause);
    let qr = QrCode::new(&link.short_url).map_err(|cause| failed(&cause))?;
    let (kind, image) = match format {
        Some(Format::Png) => ("image/png", png(&qr, size as usize).map_err(|cause| failed(&cause))?),
        _ => ("image/svg+xml", qr.render::<svg::Color>().min_dimensions(size, size).build().into()),
    };
    Ok(([(header::CONTENT_TYPE, kind)], image).into_response())
}

fn png(qr: &QrCode, least_pixels: usize) -> Result<Vec<u8>, png::EncodingError> {
    let squares = qr.width() + 2 * QUIET_ZONE;
    let scale = least_pixels.div_ceil(squares);
    let side = squares * scale;
    let square = |at: usize| at.checked_sub(QUIET_ZONE).filter(|at| *at < qr.width());
    let mut pixels = Vec::new();
    for y in 0..squares {
        let mut row = vec![0; side.div_ceil(8)];
        for x in 0..side {
            let is_light = square(x / scale).zip(square(y)).is_none_or(|at| qr[at] == Color::Light);
            row[x / 8] |= u8::from(is_light) << (7 - x % 8);
        }
        pixels.extend(row.repeat(scale));
    }
    let mut file = Vec::new();
    let mut encoder = png::Encoder::new(&mut file, side as u32, side as u32);
    encoder.set_color(png::ColorType::Grayscale);
    encoder.set_depth(png::BitDepth::One);
    let mut writer = encoder.write_header()?;
    writer.write_image_data(&pixels)?;
    writer.finish()?;
    Ok(file)
}
