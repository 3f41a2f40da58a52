# cmake -S samples/embedding -B build && cmake --build build
cmake_minimum_required(VERSION 3.16)
project(multiply C)

find_package(OpenCL REQUIRED)
# Only the export needs Python, with ckw_py installed. Check the exported files in, and the build needs none.
find_package(Python3 REQUIRED COMPONENTS Interpreter)
set(CKW_TARGET portable CACHE STRING "portable, cpu, h100, a100 or mali-g52")

set(exported ${CMAKE_CURRENT_BINARY_DIR}/exported)
add_custom_command(
    OUTPUT ${exported}/product.c ${exported}/product.h
    COMMAND Python3::Interpreter -m ckw_py export ${CMAKE_CURRENT_SOURCE_DIR}/product.py:product
            --target ${CKW_TARGET} -o ${exported}
    DEPENDS product.py
    VERBATIM)

add_executable(multiply multiply.c ${exported}/product.c)
target_include_directories(multiply PRIVATE ${exported})
target_link_libraries(multiply PRIVATE OpenCL::OpenCL)  # On macOS this is -framework OpenCL.
set_target_properties(multiply PROPERTIES C_STANDARD 99 C_EXTENSIONS OFF)
if(NOT MSVC)
    target_compile_options(multiply PRIVATE -Wall -Wextra -Werror)
endif()
