// A copy of the few functions of libfmt that the layers below call. The shared libfmt would bring
// the shared libstdc++ into every process. This file must be compiled by itself.

#define FMT_HEADER_ONLY
#define FMT_STATIC_THOUSANDS_SEPARATOR ','  // Leaves out std::locale, which is slow to load.
#include <fmt/format.h>

// From inside, since fmt has moved some of these names between its two namespaces.
FMT_BEGIN_NAMESPACE
namespace detail {

[[gnu::used]] std::string (*const own_vformat)(string_view, format_args) = fmt::vformat;
// A custom formatter, as in base/distinct.h, calls the rest.
[[gnu::used]] const auto own_thousands_sep = thousands_sep_impl<char>;
[[gnu::used]] const auto own_decimal_point = decimal_point_impl<char>;
[[gnu::used]] bool (*const own_is_printable)(std::uint32_t) = is_printable;
#if FMT_VERSION >= 110000
[[gnu::used]] const auto own_report_error = fmt::report_error;
[[gnu::used]] bool (*const own_write_loc)(appender, loc_value, const format_specs&,
                                          locale_ref) = write_loc;
#else
[[gnu::used]] const auto own_throw_format_error = throw_format_error;
#endif
#if FMT_VERSION / 10000 == 10
[[gnu::used]] bool (*const own_write_loc)(appender, loc_value, const format_specs<>&,
                                          locale_ref) = write_loc;
#endif

}  // namespace detail
FMT_END_NAMESPACE
