//! Charts as a PNG image.

use tiny_skia::{
    Color, FillRule, LineJoin, Mask, Paint, Path, PathBuilder, Pixmap, Rect, Stroke, StrokeDash,
    Transform,
};
use ttf_parser::OutlineBuilder;

use super::Chart;
use super::scene::{FONT, FONT_SIZE, Page, Position, Primitive, Scene, arrange, text_width};

/// Draws charts as one PNG, with the font that is in the binary. Returns `None` for a size that no
/// image can have.
pub fn png(charts: &[Chart], page: Page, dots_per_inch: f32) -> Option<Vec<u8>> {
    let (size, scenes) = arrange(charts, page);
    let scale = dots_per_inch / 72.0;
    let [width, height] = [size.0, size.1].map(|points| (points * scale).ceil() as u32);
    let mut image = Pixmap::new(width, height)?;
    image.fill(Color::WHITE);
    for ((x, y), Scene { frame: ((left, top), (right, bottom)), under, data, over, .. }) in scenes {
        let mut plot = Mask::new(width, height)?;
        let to_dots = Transform::from_scale(scale, scale).pre_translate(x, y);
        let frame = PathBuilder::from_rect(Rect::from_ltrb(left, top, right, bottom)?);
        plot.fill_path(&frame, FillRule::Winding, true, to_dots);
        for (shapes, mask) in [(under, None), (data, Some(&plot)), (over, None)] {
            for shape in &shapes {
                draw(&mut image, shape, to_dots, mask);
            }
        }
    }
    image.encode_png().ok()
}

/// Draws one shape. Returns `None` for a shape without extent.
fn draw(
    image: &mut Pixmap,
    shape: &Primitive,
    to_dots: Transform,
    mask: Option<&Mask>,
) -> Option<()> {
    let paint = |&[red, green, blue]: &[u8; 3], opacity: f32| {
        let mut paint = Paint::default();
        paint.set_color_rgba8(red, green, blue, (opacity * 255.0) as u8);
        paint
    };
    match shape {
        Primitive::Stroke { points, colour, width, dash } => {
            let dash = StrokeDash::new(dash.to_vec(), 0.0);
            let stroke =
                Stroke { width: *width, line_join: LineJoin::Round, dash, ..Stroke::default() };
            image.stroke_path(&path_through(points)?, &paint(colour, 1.0), &stroke, to_dots, mask);
        }
        Primitive::Area { points, colour, opacity } => {
            image.fill_path(
                &path_through(points)?,
                &paint(colour, *opacity),
                FillRule::Winding,
                to_dots,
                mask,
            );
        }
        Primitive::Text { text, at: (x, y), anchor, colour, is_vertical } => {
            let placed =
                to_dots.pre_translate(*x, *y).pre_rotate(if *is_vertical { -90.0 } else { 0.0 });
            let placed = placed.pre_translate(-anchor * text_width(text), 0.0);
            image.fill_path(&outline(text)?, &paint(colour, 1.0), FillRule::Winding, placed, mask);
        }
    }
    Some(())
}

fn path_through(points: &[Position]) -> Option<Path> {
    let (&(x, y), rest) = points.split_first()?;
    let mut path = PathBuilder::new();
    path.move_to(x, y);
    for &(x, y) in rest {
        path.line_to(x, y);
    }
    path.finish()
}

fn outline(text: &str) -> Option<Path> {
    let font = FONT.as_ref()?;
    let mut pen = Pen { path: PathBuilder::new(), left: 0.0 };
    for glyph in text.chars().map(|c| font.glyph_index(c).unwrap_or_default()) {
        font.outline_glyph(glyph, &mut pen);
        pen.left += f32::from(font.glyph_hor_advance(glyph).unwrap_or(0));
    }
    let scale = FONT_SIZE / f32::from(font.units_per_em());
    pen.path.finish()?.transform(Transform::from_scale(scale, -scale))
}

/// Collects the outlines of a text's glyphs into one path.
struct Pen {
    path: PathBuilder,
    left: f32,
}

impl OutlineBuilder for Pen {
    fn move_to(&mut self, x: f32, y: f32) {
        self.path.move_to(self.left + x, y);
    }

    fn line_to(&mut self, x: f32, y: f32) {
        self.path.line_to(self.left + x, y);
    }

    fn quad_to(&mut self, x1: f32, y1: f32, x: f32, y: f32) {
        self.path.quad_to(self.left + x1, y1, self.left + x, y);
    }

    fn curve_to(&mut self, x1: f32, y1: f32, x2: f32, y2: f32, x: f32, y: f32) {
        self.path.cubic_to(self.left + x1, y1, self.left + x2, y2, self.left + x, y);
    }

    fn close(&mut self) {
        self.path.close();
    }
}
