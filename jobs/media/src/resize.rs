//! Resizing that gives the same bytes as torchvision.

use fast_image_resize::images::{TypedImage, TypedImageRef};
use fast_image_resize::pixels::U8x3;
use fast_image_resize::{FilterType, ResizeAlg, ResizeOptions, Resizer};

use crate::Frame;

/// Horizontally and then vertically, as torchvision does. The library's own order rounds differently.
pub fn resize(frame: &Frame, width: u32, height: u32, filter: FilterType) -> Frame {
    pass(&pass(frame, width, frame.height(), filter), width, height, filter)
}

fn pass(frame: &Frame, width: u32, height: u32, filter: FilterType) -> Frame {
    const SIZED: &str = "a frame's buffer matches its size";
    let mut out = Frame::new(width, height);
    let source = TypedImageRef::<U8x3>::from_buffer(frame.width(), frame.height(), frame).expect(SIZED);
    let mut target = TypedImage::<U8x3>::from_buffer(width, height, &mut out).expect(SIZED);
    let options = ResizeOptions::new().resize_alg(ResizeAlg::Convolution(filter));
    Resizer::new().resize_typed(&source, &mut target, &options).expect("nothing is cropped");
    out
}
