//! The error by layer, as an SVG: a line for each kind of tensor.

use std::collections::BTreeMap;
use std::fmt;

use mxcast_checkpoint::Noise;

use crate::report::plain;

/// Okabe and Ito's colours, which people with colour blindness tell apart too.
const COLOURS: [&str; 7] =
    ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000"];
const DASHES: [&str; 3] = ["none", "6 3", "2 3"];
const LEFT: f64 = 60.0;
const TOP: f64 = 40.0;
const WIDTH: f64 = 820.0;
const HEIGHT: f64 = 340.0;
const LINE: f64 = 18.0;

/// For each kind of tensor, the SQNR at each layer. `None` stands for a tensor that is in no layer.
pub struct Plot {
    series: BTreeMap<String, BTreeMap<Option<u32>, f64>>,
}

impl Plot {
    /// A name's first number is its layer. Tensors that differ only in further numbers, such as a
    /// layer's experts, are pooled. A ratio that is not finite has no place on the axis.
    pub fn new(tensors: &BTreeMap<&str, Noise>) -> Self {
        let mut pooled = BTreeMap::<_, Noise>::new();
        for (name, &noise) in tensors {
            let layer = name.split('.').find_map(|word| word.parse::<u32>().ok());
            let kind =
                name.split('.').map(|word| if word.parse::<u32>().is_ok() { "*" } else { word });
            *pooled.entry((kind.collect::<Vec<_>>().join("."), layer)).or_default() += noise;
        }
        let mut series = BTreeMap::<_, BTreeMap<_, _>>::new();
        for ((kind, layer), noise) in pooled {
            let sqnr = noise.sqnr_db();
            if sqnr.is_finite() {
                series.entry(kind).or_default().insert(layer, sqnr);
            }
        }
        Self { series }
    }
}

/// Round values from at most `low` to at least `high`, about `count` of them, and at least two.
fn ticks(low: f64, high: f64, count: f64, least_step: f64) -> Vec<f64> {
    let wanted = ((high - low) / count).max(least_step);
    let decade = 10_f64.powf(wanted.log10().floor());
    let steps = [1.0, 2.0, 5.0].map(|factor| factor * decade);
    let step = steps.into_iter().find(|&step| step >= wanted).unwrap_or(10.0 * decade);
    let (first, last) = ((low / step).floor() as i64, (high / step).ceil() as i64);
    (first..=last.max(first + 1)).map(|index| index as f64 * step).collect()
}

fn xml(text: &str) -> String {
    plain(text).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

impl fmt::Display for Plot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let points = || self.series.values().flatten();
        let ratios = || points().map(|(_, &sqnr)| sqnr);
        let (low, high) = (ratios().reduce(f64::min), ratios().reduce(f64::max));
        let levels = ticks(low.unwrap_or(0.0), high.unwrap_or(0.0), 6.0, 0.01);
        let last_layer = points().filter_map(|(layer, _)| *layer).max().map(f64::from);
        // Tensors that are in no layer get a column of their own, on the right.
        let has_others = points().any(|(layer, _)| layer.is_none());
        let span = WIDTH - if has_others { 100.0 } else { 30.0 };
        let x = |layer: Option<f64>| match layer {
            Some(layer) => LEFT + 15.0 + span * layer / last_layer.unwrap_or(0.0).max(1.0),
            None => LEFT + WIDTH - 30.0,
        };
        let (lowest, highest, bottom) = (levels[0], levels[levels.len() - 1], TOP + HEIGHT);
        let y = |sqnr: f64| bottom - HEIGHT * (sqnr - lowest) / (highest - lowest);
        let text = |f: &mut fmt::Formatter<'_>, x: f64, y: f64, anchor: &str, text: &str| {
            writeln!(
                f,
                r#"<text x="{x:.1}" y="{y:.1}" text-anchor="{anchor}">{}</text>"#,
                xml(text)
            )
        };

        let (width, legend) = (LEFT + WIDTH + 20.0, bottom + 3.5 * LINE);
        let height = legend + LINE * self.series.len() as f64;
        writeln!(
            f,
            r#"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="12">"#
        )?;
        writeln!(f, r#"<rect width="100%" height="100%" fill="white"/>"#)?;
        let title = if low.is_some() {
            "SQNR in dB by layer; higher is better"
        } else {
            "No tensor has an error to draw"
        };
        text(f, LEFT, TOP - LINE, "start", title)?;
        for &level in &levels {
            writeln!(f, r##"<path d="M{LEFT} {:.1}h{WIDTH}" stroke="#ddd"/>"##, y(level))?;
            text(f, LEFT - 6.0, y(level) + 4.0, "end", &format!("{level:.2}"))?;
        }
        if let Some(last) = last_layer {
            for layer in ticks(0.0, last, 16.0, 1.0).into_iter().filter(|&layer| layer <= last) {
                text(f, x(Some(layer)), bottom + LINE, "middle", &layer.to_string())?;
            }
            text(f, LEFT + span / 2.0, bottom + 2.0 * LINE, "middle", "layer")?;
        }
        if has_others {
            text(f, x(None), bottom + LINE, "middle", "no layer")?;
        }

        for (index, (kind, layers)) in self.series.iter().enumerate() {
            let (colour, row) = (COLOURS[index % COLOURS.len()], legend + LINE * index as f64);
            let dashes = DASHES[index / COLOURS.len() % DASHES.len()];
            let stroke = format!(
                r#"fill="none" stroke="{colour}" stroke-width="1.5" stroke-dasharray="{dashes}""#
            );
            let mut line = Vec::new();
            for (layer, &sqnr) in layers {
                let (x, y) = (x(layer.map(f64::from)), y(sqnr));
                let name =
                    layer.map_or(kind.clone(), |layer| kind.replacen('*', &layer.to_string(), 1));
                writeln!(
                    f,
                    r#"<circle cx="{x:.1}" cy="{y:.1}" r="2.5" fill="{colour}"><title>{}: {sqnr:.2} dB</title></circle>"#,
                    xml(&name)
                )?;
                line.push(format!("{x:.1},{y:.1}"));
            }
            writeln!(f, r#"<polyline points="{}" {stroke}/>"#, line.join(" "))?;
            writeln!(f, r#"<path d="M{LEFT} {}h24" {stroke}/>"#, row - 4.0)?;
            text(f, LEFT + 32.0, row, "start", kind)?;
        }
        writeln!(f, "</svg>")
    }
}
