#ifndef TC_COMMON_TYPES_1
#define TC_COMMON_TYPES_1

typedef enum {
  TC_SUCCESS = 0,
  TC_INPUT_ERROR = 1,   // a wrong shape or pointer, an index out of range
  TC_DEVICE_ERROR = 2,  // this machine cannot run the library
  TC_MEMORY_ERROR = 3
} tc_status;

// Says, in UTF-8, why a function failed. Pass NULL to do without.
typedef struct {
  char message[1024];
} tc_error;

#endif
