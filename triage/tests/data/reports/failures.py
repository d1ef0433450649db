"""Fails in the way that its argument names."""

import ast
import ctypes
import faulthandler
import json
import sys


class Invalid(Exception):
    pass


def comprehension():
    return [int(word) for word in ["x"]]


def chained():
    try:
        comprehension()
    except ValueError as error:
        raise Invalid("first line\nKeyError: second line") from error


def syntax():
    ast.parse("x = (1,\n 2 3)")


def recurse():
    recurse()


def crash():
    faulthandler.enable()
    ctypes.string_at(0)


def scan():
    faulthandler.dump_traceback()


def skip():
    faulthandler.dump_traceback()


def hang():
    scan()
    skip()


def reject(why):
    raise Invalid(why)


def port():
    reject("bad value")


def host():
    reject("bad value")


def TestOneInput(text):
    json.loads(text)


def bad_key():
    TestOneInput("{1")


def bad_comma():
    TestOneInput("1,")


globals()[sys.argv[1]]()
