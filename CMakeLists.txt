cmake_minimum_required(VERSION 3.15)
project(mountwarden LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

file(GLOB_RECURSE SOURCES CONFIGURE_DEPENDS native/*.cc)
add_library(mountwarden SHARED ${SOURCES})
set_target_properties(mountwarden PROPERTIES PREFIX "" SUFFIX ".node" CXX_VISIBILITY_PRESET hidden)

target_include_directories(mountwarden PRIVATE native)
target_include_directories(mountwarden SYSTEM PRIVATE ${CMAKE_JS_INC})
target_compile_definitions(mountwarden PRIVATE NAPI_VERSION=8 NAPI_CPP_EXCEPTIONS
  NODE_ADDON_API_CPP_EXCEPTIONS_ALL NODE_API_SWALLOW_UNTHROWABLE_EXCEPTIONS)
target_compile_options(mountwarden PRIVATE -Wall -Wextra -Wshadow)

# nodelete: a stuck thread may outlive the Worker that loaded the addon, and must keep its code.
target_link_options(mountwarden PRIVATE -pthread
  "LINKER:-z,nodelete" "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/native/exports.map")

# For scripts/sanitize.js. A sanitizer intercepts the shared C++ runtime, not a static one.
set(SANITIZE "" CACHE STRING "The value of -fsanitize")
if(SANITIZE)
  target_compile_options(mountwarden PRIVATE
    -fsanitize=${SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer -O1 -g1)
  target_link_options(mountwarden PRIVATE -fsanitize=${SANITIZE})
else()
  target_link_options(mountwarden PRIVATE -static-libstdc++ -static-libgcc)
endif()
