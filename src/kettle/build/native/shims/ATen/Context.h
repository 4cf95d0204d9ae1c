// Every operator's header includes this one, and none needs it.
#ifndef KETTLE_IN_OPERATOR_HEADERS
#include_next <ATen/Context.h>
#endif
