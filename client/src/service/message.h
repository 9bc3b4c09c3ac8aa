// A request or a reply: the storage behind its Loan and its Frame, and its words in a slot.

#ifndef TENSORBROKER_CLIENT_SRC_SERVICE_MESSAGE_H_
#define TENSORBROKER_CLIENT_SRC_SERVICE_MESSAGE_H_

#include <string>

#include "client/src/service/chunks.h"
#include "client/src/stream/frame_storage.h"
#include "client/src/stream/notes.h"
#include "shm/service/boards.h"
#include "tensorbroker/publisher.h"

namespace tensorbroker::internal {

// Encodes the layouts that one end sends, and decodes those that it gets. Thread-safe.
class MessageLayouts {
 public:
  absl::StatusOr<std::string> Encode(const Layout& layout);
  absl::StatusOr<Layout> Decode(std::string_view encoded);

 private:
  LightMutex mutex_;
  LayoutCache sent_;
  LayoutCache received_;
};

// A chunk that is being written. A subclass's destructor gives it back.
class MessageLoan : public SlotStorage {
 public:
  static constexpr Role kRole = Role::kMessageLoan;

  // Null unless `loan` is from `lender`, and has not been sent.
  static MessageLoan* In(const Loan& loan, const void* lender);
  static Loan AsLoan(StorageRef storage) { return Loan(std::move(storage)); }

  absl::Status SetLayout(const Layout& layout);
  absl::Status SetMetadata(const FrameMetadata& metadata);
  const std::string& metadata() const { return metadata_; }

  // Ends its writes, as it is sent.
  absl::Status Seal();

  absl::StatusOr<std::string> Share(const Selection& /*selection*/, Access /*access*/,
                                    absl::Duration /*lifetime*/) final {
    return LoanNotShareable();
  }
  absl::StatusOr<uint64_t> Bind(const Selection& /*selection*/, std::string_view /*name*/,
                                const Permissions& /*permissions*/) final {
    return LoanNotShareable();
  }

 protected:
  MessageLoan(const void* lender, Block::Shared block, uint32_t chunk, const Layout& layout);

 private:
  void OnLastRef() noexcept final;

  const void* const lender_;
  std::string metadata_;  // Encoded.
};

// What is to be written in a slot.
struct Message {
  // Takes the notes of a loan that is about to be sent.
  absl::Status Describe(const MessageLoan& written, MessageLayouts& layouts);

  bool NeedsAnnex() const {
    return user_data.size() + notes.size() > sizeof(service::CallSlot::text);
  }
  void WriteTo(service::CallSlot& slot) const;

  service::MessageHeader header = {};  // All but what the other members decide.
  std::string user_data = {};
  OwnNotes notes = {};
  // Each is a MessageLoan. An error has neither.
  StorageRef loan = {};
  StorageRef annex = {};
};

// The user data of the message in `slot`, whose header has been copied. It is an error's text too.
std::string_view UserDataIn(const service::CallSlot& slot, const service::MessageHeader& header);

// A chunk that has been received. A subclass's destructor gives it back.
class MessageFrame : public ReceivedStorage {
 public:
  struct Contents {
    Notes notes;
    Layout layout;
  };

  // `storage` has a story.
  static Frame AsFrame(StorageRef storage) { return Frame(std::move(storage)); }

  // Copies the rest of the message out of its slot and its annex, and checks it. The frame gets the
  // message's layout, unless that is of a forwarded frame.
  absl::StatusOr<Contents> Read(const service::CallSlot& slot, const service::MessageHeader& header,
                                const Block* annex, MessageLayouts& layouts);

  const FrameFacts* facts() const final { return &facts_; }

 protected:
  // `service` must outlast it.
  MessageFrame(std::string_view service, uint64_t channel, Block::Shared block, uint32_t chunk);

  absl::StatusOr<Hold> KeepInDaemon() const;

 private:
  void OnLastRef() noexcept final;

  std::string notes_;
  FrameFacts facts_;
};

// DATA_LOSS.
absl::Status BadMessage(std::string_view why);

}  // namespace tensorbroker::internal

#endif  // TENSORBROKER_CLIENT_SRC_SERVICE_MESSAGE_H_
