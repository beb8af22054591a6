# What programs_test.sh runs. Each starts in an empty direct coffer, prints what it saw, and leaves
# nothing there that may differ from run to run.
# shellcheck shell=bash disable=SC2012,SC2094,SC2103,SC2154,SC2164

workload_bash() {
  echo one >file
  echo two >>file
  { echo out && echo error >&2; } >both 2>&1
  tr '[:lower:]' '[:upper:]' <file | tee upper | sort -r >sorted
  exec 3<>shared 4<file
  echo parent >&3
  (echo child >&3)
  sh -c 'echo program >&3'
  echo again >&3
  read -r -u 4 first
  cat <&4
  exec 3>&- 4<&-
  cat >here <<<"$first $(<upper)"
  diff <(cat file) /dev/stdin <file
  { echo by name >/dev/stdout; } >named
  cat /dev/fd/5 5<named
  mkfifo pipe
  cat pipe >piped &
  echo through >pipe
  wait
  (set -C && ! echo clobbered >file) 2>/dev/null
  (flock 9 && echo locked >&9) 9>lock
  mkdir -p a/b
  cd a/b
  echo 'echo sourced' >../script
  # shellcheck disable=SC1091
  source ../script
  cd - >/dev/null
  chmod +x a/script
  a/script
  for name in * a/*; do if [[ -f $name ]]; then echo "$name: $(<"$name")"; fi; done
}

workload_coreutils() {
  cp -a "$source_dir/tools" "$source_dir/cmake" .
  cp -R tools copy
  install -D -m 640 cmake/Install.cmake deep/er/file
  mv copy deep/moved
  ln deep/er/file hard
  ln -s deep/er soft
  ln -sfn deep/moved soft
  # A sanitizer refuses dd's aligned_alloc unless bs is whole pages. The short first write makes
  # the later ones straddle pages.
  seq 250 | dd of=numbers bs=4096 status=none
  seq 251 30000 | dd of=numbers bs=4096 iflag=fullblock oflag=append conv=notrunc status=none
  dd if=numbers of=sparse bs=4096 seek=100 count=3 conv=fsync status=none
  truncate --size 1M sparse
  cp --sparse=always sparse sparser
  sort -r -S 100K -T . -o sorted numbers
  # split asks aligned_alloc for one byte more than its block.
  split ---io-blksize=4095 -n 5 numbers part-
  cat part-* | cmp - numbers
  tail -n 2 sorted
  tac part-aa | tail -n 1
  sed -i 's/9/nine/' part-ab
  uniq -c part-ac counted
  # A sanitizer always refuses the aligned_alloc of shred, which then has to go through the mount.
  if [[ ${LD_PRELOAD-} == *san.so* ]]; then
    LD_PRELOAD="" shred -n 1 -u part-ad
  else
    shred -n 1 -u part-ad
  fi
  chmod -R g+w,o-rwx deep
  chown -R "$(id -u):$(id -g)" deep
  touch -d '2001-02-03 04:05:06.789' hard
  stat -c '%n %s %h %a %y' hard
  realpath --relative-to=. soft/vm
  rm "$(mktemp -p .)"
  rm -r tools
  mkdir hard || rmdir deep || cat missing || ls -RF
  du -s --apparent-size deep
  find . -type f -print0 | sort -z | xargs -0 sha1sum
  wc numbers sorted
}

workload_tar() {
  tar -C "$source_dir" -cf sources.tar --sort=name tools src/core/fs
  tar -xf sources.tar
  ln tools/common.sh src/hard
  ln -s ../tools src/soft
  truncate --size 1M src/sparse
  tar -czf again.tgz --sparse --xattrs src tools
  mkdir again
  tar -C again -xzpf again.tgz --xattrs
  tar -C again -df again.tgz
  tar -df sources.tar tools
  diff -r src again/src
  rm again.tgz
  find again/tools -printf '%p %T@\n' | sort
}

workload_git() {
  export GIT_{AUTHOR,COMMITTER}_NAME=test GIT_{AUTHOR,COMMITTER}_EMAIL=test@example.invalid
  export GIT_{AUTHOR,COMMITTER}_DATE='2020-01-01 00:00:00 +0000'
  git init --quiet --initial-branch main project
  cd project
  cp -R "$source_dir"/{tools,cmake} .
  for round in $(seq "$(pick 2 40)"); do
    sed -i "1i # $round" tools/*.sh
    git add .
    git commit --quiet --message "Round $round"
  done
  git checkout --quiet -b side HEAD~
  git mv cmake build
  git commit --quiet --message Move
  git merge --quiet --no-edit main
  git gc --quiet --prune=now
  git clone --quiet . ../clone
  git -C ../clone fsck --full --strict
  git status --porcelain
  git log --stat --format='%H %s'
  rm -rf .git ../clone/.git
}

workload_python() { python3 -I "$source_dir/tests/preload/workload.py"; }

# Two writers at once, with each kind of journal.
workload_sqlite() {
  local mode writer writers
  for mode in delete wal; do
    sqlite3 db "PRAGMA journal_mode = $mode" 'CREATE TABLE rows(writer, number, total, body)'
    writers=()
    for writer in 1 2; do
      seq "$(pick 40 5000)" |
        sed "s/.*/BEGIN IMMEDIATE; INSERT INTO rows SELECT $writer, &, ifnull(max(rowid), 0), zeroblob(& * 97 % 9000) FROM rows; COMMIT;/" |
        sqlite3 -bail -cmd '.timeout 600000' -cmd 'PRAGMA synchronous = FULL' db &
      writers+=($!)
    done
    for writer in "${writers[@]}"; do wait "$writer"; done
    # Two commits that overlapped would have seen the same total.
    sqlite3 db VACUUM 'PRAGMA integrity_check' \
      'SELECT count(*), count(DISTINCT total), sum(writer * number), sum(length(body)) FROM rows'
    rm db
  done
}

workload_db_bench() {
  local bench=(db_bench --db=db --num="$(pick 3000 500000)" --seed=1 --write_buffer_size=131072)
  "${bench[@]}" --benchmarks=fillseq,overwrite,compact >/dev/null 2>&1
  "${bench[@]}" --benchmarks=overwrite --use_existing_db --sync --writes=200 >/dev/null 2>&1
  "${bench[@]}" --benchmarks=readrandom --use_existing_db --verify_checksum 2>&1 | grep -o '(.* found)'
  ldb --db=db checkconsistency
  ldb --db=db --hex scan | cksum
  rm -r db
}

workload_postmark() {
  printf '%s\n' "set number $(pick 200 5000)" "set transactions $(pick 500 50000)" \
    'set subdirectories 5' run 'set buffering false' run quit | postmark |
    sed '/seconds/d; s/(.*)//'
}

workload_fio() {
  fio --size="$(pick 2M 128M)" --verify=crc32c --verify_fatal=1 --verify_state_save=0 --minimal \
    --name=sequential --rw=write --bs=64k --fallocate=none \
    --name=random --rw=randwrite --bs=4k --fsync=64 \
    --name=vectored --rw=randwrite --bsrange=512-32k --ioengine=pvsync2 \
    --name=asynchronous --rw=randwrite --bs=16k --direct=1 --ioengine=libaio --iodepth=8 \
    --name=mapped --rw=randwrite --bs=16k --ioengine=mmap | cut -d ';' -f 3,5,6,47
  rm ./*.0.0 # The blocks carry the time.
}

# A mapping sends the file through the mount for good, so there is also a run with none, and with no
# other conversion that a reopen does not soon undo.
workload_fsx() {
  local all=$source_dir/tests/posix/fsx.toml
  sed -E 's/^(mapread|mapwrite|invalidate|sendfile|copy_file_range) .*/\1 = 0/' "$all" >direct.toml
  sed -E 's/^(mapread|invalidate) .*/\1 = 0/; s/^close_open .*/close_open = 20/' "$all" >mixed.toml
  for configuration in direct.toml mixed.toml "$all" "${all%.toml}-clones.toml"; do
    fsx -f "$configuration" -N "$(pick 1000 10000)" -S 7 -P "$scratch" "$(basename "$configuration" .toml)"
  done
}
