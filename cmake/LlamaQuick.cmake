# Included in the tests' build of llama.cpp, whose time otherwise goes to the same few headers.
function(muster_hasten_llama)
  set(headers algorithm filesystem fstream functional map memory regex set sstream string thread
              unordered_map unordered_set vector)
  list(TRANSFORM headers REPLACE "(.+)" "$<$<COMPILE_LANGUAGE:CXX>:<\\1$<ANGLE-R>>")
  foreach(target llama llama-common mtmd)
    target_precompile_headers(${target} PRIVATE ${headers})
  endforeach()
  set_target_properties(llama-common server-context llama-server-impl
                        PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  # These have private names that clash with the others'.
  file(GLOB loners common/jinja/*.cpp common/json.cpp common/json-schema.cpp common/parsers/gemma4.cpp
                   common/chat-tts-norm.cpp)
  set_source_files_properties(${loners} TARGET_DIRECTORY llama-common
                              PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
endfunction()

cmake_language(DEFER CALL muster_hasten_llama)
