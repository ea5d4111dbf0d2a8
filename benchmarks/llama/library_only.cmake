# llama-cpp-python forces the helpers of llama.cpp's own tools into its build, and never loads them.
set(LLAMA_BUILD_COMMON OFF)
