# An ordinary project, with a bug planted in its shared library:
#   CC='cgfuzz cc' CXX='cgfuzz c++' cmake -B build && cmake --build build
#   cgfuzz run --target build/unpack
cmake_minimum_required(VERSION 3.13)
project(archive C CXX)

include(CheckSymbolExists)
check_symbol_exists(memcmp string.h HAVE_MEMCMP)
check_symbol_exists(no_such_function string.h HAVE_NO_SUCH_FUNCTION)
if(NOT HAVE_MEMCMP OR HAVE_NO_SUCH_FUNCTION)
  message(FATAL_ERROR "the compiler answers probes wrongly")
endif()

add_executable(make_magic make_magic.c)
add_custom_command(OUTPUT magic.h COMMAND make_magic > magic.h DEPENDS make_magic)

add_library(archive SHARED archive.c magic.h)
target_include_directories(archive PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_options(archive PRIVATE -Wl,--no-undefined)

add_executable(unpack unpack.cc)
target_link_libraries(unpack archive)
