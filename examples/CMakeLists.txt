# A project of your own, against an installed wick.
cmake_minimum_required(VERSION 3.20)
project(formula LANGUAGES C)

find_package(wick 0.1 REQUIRED)
add_executable(formula formula.c)
target_link_libraries(formula wick::wick)
