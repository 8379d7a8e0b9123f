quantcheck_library(checkpoint SOURCES dynamic_rules.cpp LINK quantcheck_reference PkgConfig::PCRE2)
