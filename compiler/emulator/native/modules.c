/* The host code behind each image, and the checks on a launch of it. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "driver.h"

/* A load that follows a failed one still finds its image, if few others were unloaded between. */
enum { KEPT_AFTER_UNLOADING = 64, DEFAULT_CUDA_SHARED_BYTES = 48 << 10 };

/* driver.py has the same layout. */
typedef struct {
  const char *name;
  int64_t threads; /* 0 if any number will do */
  int64_t parameter_count;
  Imitation imitation; /* for an image that has no library */
} KernelRecord;

typedef struct Registration {
  struct Registration *next;
  uint8_t *image, *library;
  size_t image_bytes, library_bytes, kernel_count;
  KernelRecord *kernels;
  bool was_loaded;
  int modules;
} Registration;

typedef struct {
  Registration *registration;
  void *library;
  Handle functions[];
} Module;

typedef struct {
  const KernelRecord *record;
  void (*code)(const uint64_t *arguments);
  int shared_bytes;
} Function;

/* The most recently registered or unloaded first. */
static Registration *registrations;

static void *duplicate(const void *data, size_t bytes) {
  return memcpy(resize(NULL, bytes), data, bytes);
}

EXPORT void tc_stand_in_register(const void *image, size_t image_bytes, const void *library,
                                 size_t library_bytes, const KernelRecord *kernels, size_t count) {
  Registration added = {
      .image = duplicate(image, image_bytes),
      .image_bytes = image_bytes,
      .library = duplicate(library, library_bytes),
      .library_bytes = library_bytes,
      .kernels = duplicate(kernels, count * sizeof *kernels),
      .kernel_count = count,
  };
  for (size_t index = 0; index < count; index++)
    added.kernels[index].name = duplicate(kernels[index].name, strlen(kernels[index].name) + 1);
  lock_driver();
  added.next = registrations;
  registrations = duplicate(&added, sizeof added);
  unlock_driver();
}

static void forget(Registration *registration) {
  for (size_t index = 0; index < registration->kernel_count; index++)
    free((void *)registration->kernels[index].name);
  free(registration->kernels);
  free(registration->image);
  free(registration->library);
  free(registration);
}

static void retire(Registration *unloaded) {
  int kept = 1;
  for (Registration **link = &registrations, *each; (each = *link);) {
    bool is_idle = each->was_loaded && !each->modules;
    if (each != unloaded && (!is_idle || ++kept <= KEPT_AFTER_UNLOADING)) {
      link = &each->next;
      continue;
    }
    *link = each->next;
    if (each != unloaded) forget(each);
  }
  unloaded->next = registrations;
  registrations = unloaded;
}

/* An image comes without its length, so this must not read past the first difference. */
static bool holds(const Registration *registration, const volatile uint8_t *image) {
  for (size_t index = 0; index < registration->image_bytes; index++)
    if (registration->image[index] != image[index]) return false;
  return true;
}

static Registration *find_registration(const void *image) {
  Registration *found = NULL;
  for (Registration *each = registrations; each; each = each->next)
    if ((!found || (found->was_loaded && !each->was_loaded)) && holds(each, image)) found = each;
  return found;
}

static void *open_library(const Registration *registration) {
  /* The loader knows a library by its path, and descriptors are reused: spell each path anew.
   * The inode's number differs also between the stand-ins of one process. */
  int file = memfd_create("tensorc-kernels", MFD_CLOEXEC);
  struct stat status;
  if (file < 0 || fstat(file, &status)) return NULL;
  char path[200] = "/proc/self/";
  for (uint64_t bits = status.st_ino; bits; bits /= 2) strcat(path, bits % 2 ? "./" : "/");
  sprintf(path + strlen(path), "fd/%d", file);
  ssize_t written = write(file, registration->library, registration->library_bytes);
  void *library = (size_t)written == registration->library_bytes ? dlopen(path, RTLD_NOW) : NULL;
  close(file);
  return library;
}

Status load_module(Handle *handle, const void *image) {
  Registration *registration = image ? find_registration(image) : NULL;
  if (!registration)
    return refuse(INVALID_IMAGE, "the emulator has no code for this image; it runs only programs "
                  "that this process compiled with emulate=True, and no PTX or cubin file");
  void *library = registration->library_bytes ? open_library(registration) : NULL;
  if (registration->library_bytes && !library) {
    const char *reason = dlerror();
    return refuse(INVALID_IMAGE, "the emulator cannot load its kernels: %s", reason ? reason : "");
  }
  size_t bytes = sizeof(Module) + registration->kernel_count * sizeof(Handle);
  Module *module = new_object(MODULE, bytes, handle);
  module->registration = registration;
  module->library = library;
  registration->was_loaded = true;
  registration->modules++;
  for (size_t index = 0; index < registration->kernel_count; index++) {
    char symbol[40];
    sprintf(symbol, "tc_kernel_%zu", index);
    Function *function = new_object(FUNCTION, sizeof *function, &module->functions[index]);
    function->record = &registration->kernels[index];
    if (library) function->code = (void (*)(const uint64_t *))dlsym(library, symbol);
    function->shared_bytes = device.is_nvidia ? DEFAULT_CUDA_SHARED_BYTES : device.shared_bytes;
  }
  return SUCCESS;
}

Status unload_module(Handle handle) {
  Module *module = find_object(MODULE, handle);
  if (!module) return INVALID_HANDLE;
  synchronize_device();
  Registration *registration = module->registration;
  for (size_t index = 0; index < registration->kernel_count; index++)
    delete_object(module->functions[index]);
  if (module->library) dlclose(module->library);
  delete_object(handle);
  if (!--registration->modules) retire(registration);
  return SUCCESS;
}

Status get_function(Handle *function, Handle handle, const char *name) {
  const Module *module = find_object(MODULE, handle);
  if (!module) return INVALID_HANDLE;
  for (size_t index = 0; index < module->registration->kernel_count; index++)
    if (!strcmp(module->registration->kernels[index].name, name)) {
      *function = module->functions[index];
      return SUCCESS;
    }
  return refuse(NOT_FOUND, "the module has no kernel named %s", name);
}

Status allow_shared_bytes(Handle handle, int bytes) {
  Function *function = find_object(FUNCTION, handle);
  if (!function) return INVALID_HANDLE;
  if (bytes < 0 || bytes > device.shared_bytes)
    return refuse(INVALID_VALUE, "kernel %s asks for %d bytes of shared memory, and a block has %d",
                  function->record->name, bytes, device.shared_bytes);
  function->shared_bytes = bytes;
  return SUCCESS;
}

static Status check_launch(const Function *function, const LaunchRequest *request) {
  const char *name = function->record->name;
  unsigned blocks = request->grid[0], threads = request->block[0];
  Status bad_shape = device.is_nvidia ? INVALID_VALUE : INVALID_CONFIGURATION;
  for (int axis = 1; axis < 3 && !function->record->imitation; axis++)
    if (request->grid[axis] != 1 || request->block[axis] != 1)
      return refuse(NOT_SUPPORTED, "kernel %s: the emulator launches along x only", name);
  /* AMD counts a grid in threads, in 32 bits. */
  bool too_many = device.is_nvidia ? blocks > INT32_MAX : (uint64_t)blocks * threads > UINT32_MAX;
  if (!blocks || !threads || threads > MAX_THREADS || too_many)
    return refuse(bad_shape, "kernel %s cannot run %u blocks of %u threads", name, blocks, threads);
  if (function->record->threads && threads != function->record->threads)
    return refuse(bad_shape, "kernel %s is compiled for %d threads, and launched with %u", name,
                  (int)function->record->threads, threads);
  if (request->shared_bytes > (unsigned)function->shared_bytes)
    return refuse(INVALID_VALUE, "kernel %s is launched with %u bytes of shared memory, and is "
                  "allowed %d", name, request->shared_bytes, function->shared_bytes);
  if (request->extra) return refuse(NOT_SUPPORTED, "kernel %s: `extra` is not modelled", name);
  if (function->record->parameter_count && !request->arguments)
    return refuse(INVALID_VALUE, "kernel %s is launched without its arguments", name);
  return SUCCESS;
}

Status prepare_call(KernelCall **prepared, const LaunchRequest *request) {
  const Function *function = find_object(FUNCTION, request->function);
  if (!function) return INVALID_HANDLE;
  Status status = check_launch(function, request);
  if (status) return status;
  size_t count = function->record->parameter_count;
  size_t bytes = sizeof(KernelCall) + count * sizeof(uint64_t);
  KernelCall *call = *prepared = resize(NULL, bytes);
  call->function = request->function;
  call->bytes = bytes;
  call->imitation = function->record->imitation;
  memcpy(call->geometry, request->grid, sizeof request->grid);
  memcpy(call->geometry + 3, request->block, sizeof request->block);
  call->geometry[6] = request->shared_bytes;
  call->launch = (Launch){function->record->name, function->code,    call->arguments,
                          request->grid[0],       request->block[0], request->shared_bytes};
  for (size_t index = 0; index < count; index++)
    memcpy(&call->arguments[index], request->arguments[index], sizeof(uint64_t));
  return SUCCESS;
}

KernelCall *copy_call(const KernelCall *call) {
  KernelCall *copy = duplicate(call, call->bytes);
  copy->launch.arguments = copy->arguments;
  return copy;
}
