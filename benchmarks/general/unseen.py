"""The programs that the compiler was never profiled on."""

PROGRAMS = ()
