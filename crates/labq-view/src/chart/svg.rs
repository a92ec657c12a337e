//! Charts as an SVG image.

use super::Chart;
use super::scene::{FONT_SIZE, Page, Position, Primitive, Scene, arrange};

/// Draws charts as one SVG. Its text stays text, so that it can be edited and searched.
pub fn svg(charts: &[Chart], page: Page) -> String {
    let ((width, height), scenes) = arrange(charts, page);
    let panels: String = scenes.into_iter().enumerate().map(panel).collect();
    format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{width:.1}pt\" height=\"{height:.1}pt\" \
         viewBox=\"0 0 {width:.1} {height:.1}\" font-family=\"DejaVu Sans, Verdana, sans-serif\" \
         font-size=\"{FONT_SIZE}\" stroke-linejoin=\"round\">\n\
         <rect width=\"100%\" height=\"100%\" fill=\"#fff\"/>\n{panels}</svg>\n"
    )
}

fn panel((number, ((x, y), scene)): (usize, (Position, Scene))) -> String {
    let Scene { frame: ((left, top), (right, bottom)), under, data, over, .. } = scene;
    let [under, data, over] =
        [under, data, over].map(|shapes| shapes.iter().map(element).collect::<String>());
    let (across, down) = (right - left, bottom - top);
    let shapes = format!(
        "<clipPath id=\"plot{number}\"><rect x=\"{left:.2}\" y=\"{top:.2}\" width=\"{across:.2}\" \
         height=\"{down:.2}\"/></clipPath>\n\
         {under}<g clip-path=\"url(#plot{number})\">\n{data}</g>\n{over}"
    );
    if number == 0 {
        shapes
    } else {
        format!("<g transform=\"translate({x:.2} {y:.2})\">\n{shapes}</g>\n")
    }
}

fn element(shape: &Primitive) -> String {
    let hex = |[red, green, blue]: &[u8; 3]| format!("#{red:02x}{green:02x}{blue:02x}");
    let point_list = |points: &[Position]| {
        points.iter().map(|(x, y)| format!("{x:.2},{y:.2} ")).collect::<String>()
    };
    match shape {
        Primitive::Stroke { points, colour, width, dash } => {
            let dash = match dash {
                [on, off] => format!(" stroke-dasharray=\"{on} {off}\""),
                _ => String::new(),
            };
            let (points, colour) = (point_list(points), hex(colour));
            format!(
                "<polyline points=\"{points}\" fill=\"none\" stroke=\"{colour}\" stroke-width=\"{width}\"{dash}/>\n"
            )
        }
        Primitive::Area { points, colour, opacity } => {
            let (points, colour) = (point_list(points), hex(colour));
            format!("<polygon points=\"{points}\" fill=\"{colour}\" fill-opacity=\"{opacity}\"/>\n")
        }
        Primitive::Text { text, at: (x, y), anchor, colour, is_vertical } => {
            let anchor = ["start", "middle", "end"][(anchor * 2.0) as usize];
            let turn = if *is_vertical {
                format!(" transform=\"rotate(-90 {x:.2} {y:.2})\"")
            } else {
                String::new()
            };
            let text = text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
            let text = text.replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}");
            let colour = hex(colour);
            format!(
                "<text x=\"{x:.2}\" y=\"{y:.2}\" text-anchor=\"{anchor}\" fill=\"{colour}\"{turn}>{text}</text>\n"
            )
        }
    }
}
