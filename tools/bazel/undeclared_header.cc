#include "kernels/portable.h"
