// Everything that fsck can find wrong, and what a repair does about each.
#pragma once

#include "verify/fsck/fsck.h"

namespace pmfuse {

struct Fault {
  FindingKind kind;
  const char* what;
  const char* remedy;

  Finding at(Offset offset, std::string path = {}) const {
    return {kind, what, remedy, offset, std::move(path)};
  }
  bool is(const Finding& finding) const { return std::string_view(finding.what) == what; }
};

namespace fault {

using enum FindingKind;

inline constexpr Fault kPrimary{kSuperblock, "the superblock is damaged",
                                "restore it from its backup"};
inline constexpr Fault kBackup{kSuperblock, "the backup superblock is damaged",
                               "copy the superblock over it"};

inline constexpr Fault kStateWord{kState, "a state word is damaged", "reset it"};
inline constexpr Fault kMarked{kState, "the coffer is marked as damaged",
                               "clear the mark when all is well"};
inline constexpr Fault kIntent{kState, "an intent slot is damaged", "empty it"};
inline constexpr Fault kUnfinishedIntent{kState, "a committed intent was not carried out",
                                         "carry it out, or empty it if it makes no sense"};
inline constexpr Fault kHeaderByte{kState, "a byte of the coffer's header is wrong", "correct it"};
inline constexpr Fault kFeatures{kState, "the coffer's features are wrong",
                                 "make them agree with the pool"};
inline constexpr Fault kGeneration{kState, "the generation is not below the pool's limit",
                                   "raise the limit"};
inline constexpr Fault kLatest{kState, "a latest pointer has outlived its mount", "clear it"};

inline constexpr Fault kTable{kAllocation, "the extent table is wrong", "rebuild it"};
inline constexpr Fault kMap{kAllocation, "an allocation map is damaged", "rebuild it"};
inline constexpr Fault kMapSum{kAllocation, "an allocation map does not match its checksum",
                               "rebuild it"};
inline constexpr Fault kShareCount{kAllocation, "the count of a shared page is wrong",
                                   "correct it"};
inline constexpr Fault kNotInMap{kAllocation, "the allocation map lacks space that is in use",
                                 "allocate it"};
inline constexpr Fault kLeak{kAllocation, "a clean coffer has space that nothing uses", "free it"};
inline constexpr Fault kProvisional{kAllocation, "a clean coffer has provisional pages",
                                    "have the next mount free them"};

inline constexpr Fault kLinkCount{kBookkeeping, "the link count is wrong", "correct it"};
inline constexpr Fault kPageCount{kBookkeeping, "the page count is wrong", "correct it"};
inline constexpr Fault kParent{kBookkeeping, "the parent pointer is wrong", "correct it"};
inline constexpr Fault kTypeTag{kBookkeeping, "the entry has the wrong file type", "correct it"};
inline constexpr Fault kFlags{kBookkeeping, "the inode has unknown flags", "clear them"};
inline constexpr Fault kPointerByte{kBookkeeping, "a byte of a pointer is wrong", "correct it"};
inline constexpr Fault kInodeByte{kBookkeeping, "a byte or a time of the inode is wrong",
                                  "correct it"};
inline constexpr Fault kNameByte{kBookkeeping, "a byte of a name is wrong", "correct it"};
inline constexpr Fault kValueByte{kBookkeeping, "a byte of an extended attribute is wrong",
                                  "correct it"};
inline constexpr Fault kTargetByte{kBookkeeping, "a byte of the symlink's target is wrong",
                                   "correct it"};

inline constexpr Fault kSumByte{kBookkeeping, "a byte of a data checksum is wrong", "correct it"};
inline constexpr Fault kStraySum{kBookkeeping, "a data checksum does not fit its file", "erase it"};
inline constexpr Fault kUntagged{kBookkeeping, "a pointer to a shared page does not say so",
                                 "correct it"};
inline constexpr Fault kMappedShare{kBookkeeping, "a mapped file has a shared page",
                                    "mark it as not mapped"};
inline constexpr Fault kSnapshotFlags{kBookkeeping, "the inode's flags do not suit its snapshot",
                                      "correct them"};
inline constexpr Fault kNoSnapshot{kBookkeeping, "part of a snapshot lies outside any",
                                   "make it ordinary, with all that it holds"};

inline constexpr Fault kGateLink{kBookkeeping, "the coffer's pointer to its gate is wrong",
                                 "correct it"};
inline constexpr Fault kGateInode{kBookkeeping, "the coffer's gate is destroyed", "make a new one"};

inline constexpr Fault kQuota{kCoffer, "the coffer's quota is damaged", "remove the quota"};
inline constexpr Fault kMode{kCoffer, "the coffer's mode is damaged", "make it sync"};
inline constexpr Fault kRootMode{kCoffer, "the root coffer's mode is damaged", "make it async"};
inline constexpr Fault kDirectParent{kCoffer, "a direct coffer holds another coffer",
                                     "make it sync"};
inline constexpr Fault kFalseGate{kCoffer, "the gate leads to no coffer of its own",
                                  "make it a plain directory"};
inline constexpr Fault kGateEntries{kCoffer, "the gate is not empty",
                                    "move what it holds to lost+found"};

inline constexpr Fault kTwin{kInode, "the inode is damaged",
                             "use its other copy, which may be older"};
inline constexpr Fault kAttributes{kInode, "the inode's attributes are damaged",
                                   "keep its content, and make it private"};
inline constexpr Fault kNoFile{kInode, "the inode is destroyed", "remove the name"};
inline constexpr Fault kNoDirectory{kInode, "the directory's inode is destroyed",
                                    "make a new one, with mode 0700"};
inline constexpr Fault kInodeOverlap{kInode, "the inode lies in space that has another use",
                                     "remove the name"};
inline constexpr Fault kSymlink{kInode, "the symlink's target is damaged", "remove the name"};
inline constexpr Fault kSymlinkByte{kInode, "a byte of the symlink's target is lost",
                                    "put a '?' in its place"};

inline constexpr Fault kIndex{kDirectory, "the directory's index is damaged", "rebuild it"};
inline constexpr Fault kEntry{kDirectory, "an entry of the directory is damaged",
                              "remove the entry"};
inline constexpr Fault kName{kDirectory, "the name is not legal", "remove it"};
inline constexpr Fault kTarget{kDirectory, "the entry's pointer to its inode is damaged",
                               "remove the name"};
inline constexpr Fault kSecondName{kDirectory, "the directory has another name", "remove this one"};
inline constexpr Fault kSnapshotName{kDirectory, "the file has names in and outside a snapshot",
                                     "remove this one"};

inline constexpr Fault kTree{kContent, "a pointer to the file's data is damaged", "leave a hole"};
inline constexpr Fault kEmptyNode{kContent, "a node of the file's tree leads to no data",
                                  "leave a hole"};
inline constexpr Fault kCrossLink{kContent, "the file points to space that has another use",
                                  "leave a hole"};
inline constexpr Fault kPastSize{kContent, "the file has data past its size", "cut it off"};
inline constexpr Fault kNeedlessTree{kContent, "the inode should have no data pages",
                                     "cut them off"};

inline constexpr Fault kXattrIndex{kXattr, "the index of extended attributes is damaged",
                                   "rebuild it"};
inline constexpr Fault kBadXattr{kXattr, "an extended attribute is damaged", "remove it"};
inline constexpr Fault kLostAcl{kXattr, "an ACL may be lost", "make the inode private"};

inline constexpr Fault kUnreachableEntry{kCutOff, "the name was cut off from its directory",
                                         "put it back"};
inline constexpr Fault kOrphan{kCutOff, "no name leads to the inode", "move it to lost+found"};
inline constexpr Fault kLostCoffer{kCutOff, "no gate leads to a coffer",
                                   "give it one in lost+found"};
inline constexpr Fault kOrphanData{kCutOff, "data was cut off from the inode",
                                   "save it in lost+found"};

inline constexpr Fault kLostData{kMedia, "a page of the file's data cannot be read",
                                 "none; overwrite the page whole, or delete the file"};
inline constexpr Fault kBadChecksum{kMedia, "the data does not match its checksum",
                                    "none; overwrite those bytes, or delete the file"};
inline constexpr Fault kUnreadable{kMedia, "the medium cannot be read",
                                   "none until the bad blocks are cleared"};

}  // namespace fault

// Nothing is built on a file's data, so its loss stops neither the coffer nor a repair.
inline bool is_lost_data(const Finding& finding) {
  return fault::kLostData.is(finding) || fault::kBadChecksum.is(finding);
}

}  // namespace pmfuse
