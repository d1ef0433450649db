/* Opens a font of any format, and loads and renders its first glyphs. */
#include <ft2build.h>
#include FT_FREETYPE_H
#include <stdint.h>

enum { GLYPHS = 4, LARGEST_GLYPH = 256 * 64 };

static void render(FT_Face face, FT_UInt glyph, FT_Int32 flags, FT_Render_Mode mode) {
  if (FT_Load_Glyph(face, glyph, flags)) return;
  const FT_Glyph_Metrics *metrics = &face->glyph->metrics;
  if (metrics->width < LARGEST_GLYPH && metrics->height < LARGEST_GLYPH) FT_Render_Glyph(face->glyph, mode);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  FT_Library library;
  FT_Face face;
  if (FT_Init_FreeType(&library)) return 0;
  if (!FT_New_Memory_Face(library, data, (FT_Long)size, 0, &face)) {
    if (face->num_fixed_sizes) FT_Select_Size(face, 0);
    else FT_Set_Pixel_Sizes(face, 0, 16);
    FT_Get_Postscript_Name(face);
    FT_UInt first;
    FT_Get_Next_Char(face, FT_Get_First_Char(face, &first), &first);
    for (FT_UInt glyph = 0; glyph < GLYPHS && glyph < face->num_glyphs; glyph++) {
      char name[64];
      FT_Vector kerning;
      FT_Get_Glyph_Name(face, glyph, name, sizeof name);
      FT_Get_Kerning(face, glyph, FT_Get_Char_Index(face, 'A'), FT_KERNING_DEFAULT, &kerning);
      if (glyph % 2) render(face, glyph, FT_LOAD_COLOR, FT_RENDER_MODE_NORMAL);
      else render(face, glyph, FT_LOAD_TARGET_MONO, FT_RENDER_MODE_MONO);
    }
    FT_Done_Face(face);
  }
  FT_Done_FreeType(library);
  return 0;
}
