"""Images for segmentation: reading them and their masks, writing masks, and overlays.

Read `files` first: it pairs the images in a folder with their masks, and reads them together.
Beneath it:

- `formats` turns one file into a `Picture` or a `StoredMask`, and decides which axes are slices
  and which are channels. `loading` decodes the file for it, with `tiff` for TIFFs.
- `gaps` finds and fills the pixels that hold no data.
- `masks` turns the masks' grey levels, palette indices or colours into class numbers, and back.
- `arrays` checks images that are in memory, and brings them into one form.

`overlay` draws a prediction beside its image.

Once read, an image is float32 [H, W, C], or [Z, H, W, C] for a volume of Z slices. Its labels have
that shape without the C channels, and are -1 where the class is unknown.
"""
