/* Reads every tag of a colour profile, and converts one pixel from it to sRGB. */
#include <lcms2.h>
#include <stdint.h>

static void convert(cmsHPROFILE profile, cmsHPROFILE srgb) {
  const cmsUInt32Number intent = cmsGetHeaderRenderingIntent(profile);
  /* The header's flags choose between floats and bytes, so that both kinds of pipeline are reached. */
  const int is_float = cmsGetHeaderFlags(profile) & 1;
  const cmsUInt32Number format = cmsFormatterForColorspaceOfProfile(profile, is_float ? 4 : 1, is_float);
  cmsHTRANSFORM transform = cmsCreateTransform(profile, format, srgb, TYPE_RGB_8, intent % 16, cmsFLAGS_GRIDPOINTS(3));
  if (!transform) return;
  float pixel[cmsMAXCHANNELS] = {0.25f, 0.5f, 0.75f};
  uint8_t converted[3];
  cmsDoTransform(transform, pixel, converted, 1);
  cmsDeleteTransform(transform);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  cmsHPROFILE profile = cmsOpenProfileFromMem(data, (cmsUInt32Number)size);
  if (!profile) return 0;
  for (cmsInt32Number tag = 0; tag < cmsGetTagCount(profile); tag++)
    cmsReadTag(profile, cmsGetTagSignature(profile, (cmsUInt32Number)tag));
  cmsHPROFILE srgb = cmsCreate_sRGBProfile();
  convert(profile, srgb);
  cmsCloseProfile(srgb);
  cmsCloseProfile(profile);
  return 0;
}
