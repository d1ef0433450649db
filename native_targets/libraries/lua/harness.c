/* Runs a Lua program, with limits on its steps and its memory, and without access to files. */
#include <lauxlib.h>
#include <lua.h>
#include <lualib.h>
#include <stdint.h>
#include <stdlib.h>

enum { MOST_STEPS = 5000, MOST_BYTES = 4 << 20 };

static void *allocate(void *total, void *block, size_t old_size, size_t size) {
  size_t *used = total, others = *used - (block ? old_size : 0);
  if (size > MOST_BYTES - others) return NULL;
  *used = others + size;
  if (size) return realloc(block, size);
  free(block);
  return NULL;
}

/* From here on every step fails, so that `pcall` in a loop cannot keep the program running. */
static void stop(lua_State *lua, lua_Debug *unused) {
  (void)unused;
  lua_sethook(lua, stop, LUA_MASKCOUNT, 1);
  luaL_error(lua, "too many steps");
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  static const luaL_Reg libraries[] = {{"_G", luaopen_base},       {"coroutine", luaopen_coroutine},
                                       {"table", luaopen_table},   {"string", luaopen_string},
                                       {"math", luaopen_math},     {"utf8", luaopen_utf8}};
  /* `load` would accept bytecode, which Lua does not promise to run safely. */
  static const char *const removed[] = {"dofile", "loadfile", "load", "print"};
  size_t used = 0;
  lua_State *lua = lua_newstate(allocate, &used);
  if (luaL_loadbufferx(lua, (const char *)data, size, "input", "t") == LUA_OK) {
    for (size_t i = 0; i < sizeof libraries / sizeof *libraries; i++) {
      luaL_requiref(lua, libraries[i].name, libraries[i].func, 1);
      lua_pop(lua, 1);
    }
    for (size_t i = 0; i < sizeof removed / sizeof *removed; i++) {
      lua_pushnil(lua);
      lua_setglobal(lua, removed[i]);
    }
    lua_sethook(lua, stop, LUA_MASKCOUNT, MOST_STEPS);
    lua_pcall(lua, 0, 0, 0);
  }
  lua_close(lua);
  return 0;
}
