# Needs OpenCL's headers and loader; on Debian and Ubuntu, ocl-icd-opencl-dev.
CFLAGS ?= -O2 -Wall -Wextra -Werror
LDLIBS += -lOpenCL

squares: squares.c

.PHONY: clean
clean:
	rm -f squares
