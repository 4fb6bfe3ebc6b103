cmake_minimum_required(VERSION 3.20.6...3.28.0 FATAL_ERROR)

project(ISARegistration)

# The example.org addresses are placeholders: see docs/publishing.md.
set(EXTENSION_HOMEPAGE "https://example.org/ISARegistration")
set(EXTENSION_CONTRIBUTORS "The ISARegistration developers")
set(EXTENSION_DESCRIPTION "Deformable registration of two volumes in seconds, by features that a stacked ISA network learns from them without labels. Shows the features, the deformation and the quality of the result.")
set(EXTENSION_ICONURL "https://example.org/ISARegistration/ISARegistration/Resources/Icons/ISARegistration.png")
set(EXTENSION_SCREENSHOTURLS "https://example.org/ISARegistration/docs/images/slicer-result.png https://example.org/ISARegistration/docs/images/slicer-probe.png")
set(EXTENSION_DEPENDS "PyTorch")

find_package(Slicer REQUIRED)
include(${Slicer_USE_FILE})

add_subdirectory(ISARegistration)

include(${Slicer_EXTENSION_GENERATE_CONFIG})
include(${Slicer_EXTENSION_CPACK})
