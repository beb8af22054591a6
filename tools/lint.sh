#!/usr/bin/env bash
# Usage: tools/lint.sh [--fix] [--no-tidy] [FILE...]
#
# Checks FILEs, or every file that git does not ignore: C++ with clang-format and clang-tidy,
# shell with shellcheck, and Python with ruff and mypy. It installs them if need be. It also
# runs tools/check-layers.sh.
#
#   --fix      Let clang-format and ruff rewrite the files
#   --no-tidy  Leave out clang-tidy, which takes minutes where the rest take seconds
set -euo pipefail
source "$(dirname "$0")/common.sh"

fix=false tidy=true files=()
for argument; do
  case $argument in
    -h | --help) print_help && exit ;;
    --fix) fix=true ;;
    --no-tidy) tidy=false ;;
    -*) usage_error "there is no option $argument" ;;
    *)
      [[ -f $argument ]] || usage_error "$argument is not a file"
      files+=("$(realpath --relative-to "$source_dir" "$argument")")
      ;;
  esac
done
"$source_dir/tools/install-deps.sh" --lint --test --fuzz
cd "$source_dir"
whole_tree=OFF
if ((${#files[@]} == 0)); then
  whole_tree=ON
  mapfile -d '' files < <(git ls-files -z --cached --others --exclude-standard)
  ((${#files[@]} > 0)) || die "git lists no files here; name the files to check"
fi

cxx=() units=() shell=() python=()
for file in "${files[@]}"; do
  [[ -f $file ]] || continue
  case $file in
    *.cpp) cxx+=("$file") units+=("$file") ;;
    *.c | *.h) cxx+=("$file") ;;
    *.sh | *.bash) shell+=("$file") ;;
    *.py) python+=("$file") ;;
    *)
      case $(head -c 40 "$file" | tr -d '\0' | head -n 1) in
        '#!'*python*) python+=("$file") ;;
        '#!'*sh) shell+=("$file") ;;
      esac
      ;;
  esac
done

failed=()
# check NAME COMMAND...
check() {
  say "$1"
  "${@:2}" || failed+=("$1")
}

# Headers are checked with the files that include them. Most of the time goes on system headers, so
# the whole tree is checked as it is built: each target's files as one unit. The largest files go
# first, so that no core idles at the end.
run_clang_tidy() {
  local build_dir=$source_dir/build-lint program
  # Before version 22 every check also walks the system headers, which doubles the time.
  program=$(command -v clang-tidy-22 || echo clang-tidy)
  configure -DCMAKE_C_COMPILER=clang -DCMAKE_CXX_COMPILER=clang++ \
    -DCMAKE_UNITY_BUILD=$whole_tree -DCMAKE_DISABLE_PRECOMPILE_HEADERS=ON \
    -DCMAKE_CXX_COMPILER_LAUNCHER=
  if [[ $whole_tree == ON ]]; then
    cp tests/.clang-tidy "$build_dir/tests" # Settings are looked for above the unit.
    mapfile -t units < <(sed -n 's/^ *"file": "\(.*\)",\?$/\1/p' \
      "$build_dir/compile_commands.json" | sort -u)
  fi
  stat --printf '%s %n\0' "${units[@]}" | sort -zrn | cut -zd ' ' -f 2- |
    xargs -0 -n 1 -P "$(nproc)" "$program" --quiet -p "$build_dir" \
      --header-filter "^$source_dir/(src|include|tests|bench|examples)/" 2>&1 |
    sed '/ warnings\? generated\.$/d'
}

# Each top folder is a program of its own, with its own settings and module names. Tests need no
# annotations.
run_mypy() {
  local folder file group status=0
  while read -r folder; do
    group=()
    for file in "${python[@]}"; do
      if [[ $file == "$folder"/* ]]; then group+=("$file"); fi
    done
    local settings=()
    if [[ -f $folder/pyproject.toml ]]; then settings=(--config-file "$folder/pyproject.toml"); fi
    MYPYPATH=$folder /usr/bin/python3 -m mypy --strict --scripts-are-modules --no-error-summary \
      --cache-dir build-lint/mypy "${settings[@]}" "${group[@]}" || status=1
  done < <(printf '%s\n' "${python[@]}" | cut -d / -f 1 | sed '/^tests$/d' | sort -u)
  return $status
}

avoid_fmt_core() {
  grep -Hn '<fmt/core.h>' "${cxx[@]}" || return 0
  say "include <fmt/format.h> instead: from fmt 12.2, <fmt/core.h> has no format"
  false
}

export RUFF_NO_CACHE=true
ruff=$cache_dir/ruff/bin/ruff
if $fix; then
  format_cxx=(clang-format -i) format_python=("$ruff" format) check_python=("$ruff" check --fix)
else
  format_cxx=(clang-format --dry-run --Werror)
  format_python=("$ruff" format --diff) check_python=("$ruff" check)
fi

if ((${#cxx[@]} > 0)); then check clang-format "${format_cxx[@]}" "${cxx[@]}"; fi
if ((${#cxx[@]} > 0)); then check "fmt's headers" avoid_fmt_core; fi
if ((${#cxx[@]} > 0)); then check layers tools/check-layers.sh; fi
if ((${#shell[@]} > 0)); then check shellcheck shellcheck -x -P SCRIPTDIR "${shell[@]}"; fi
if ((${#python[@]} > 0)); then
  check "ruff check" "${check_python[@]}" --quiet "${python[@]}"
  check "ruff format" "${format_python[@]}" --quiet "${python[@]}"
  check mypy run_mypy
fi
if $tidy && ((${#units[@]} > 0)); then check clang-tidy run_clang_tidy; fi
((${#failed[@]} == 0)) || die "failed: ${failed[*]}"
