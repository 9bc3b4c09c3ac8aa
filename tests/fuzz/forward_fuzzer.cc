// An input is a script that forges what a forwarder says: the notes of a frame, or the story that
// goes with a ticket. Whatever a reader accepts must be safe to use, and to forward again.

#include <bit>
#include <cstring>

#include "client/src/stream/notes.h"
#include "tensorbroker/image.h"
#include "tests/fuzz/fuzzer.h"
#include "tests/fuzz/local_daemon.h"
#include "tests/support/raw_client.h"

namespace tensorbroker::fuzz {
namespace {

using internal::CarriedBuffer;
using test::Must;

// Each of the first five adds its bytes to a section of the notes. kSizes flips bits of what the
// header says of those. A script with kStory forges a ticket's story instead.
enum Action : uint8_t { kMetadata, kLayout, kSources, kCarried, kCopies, kSizes, kStory, kActions };

constexpr uint32_t kNotesBytes = 4096;
constexpr int64_t kMostUsed = 256;  // Of a tensor's elements. Larger ones are not read, for speed.
const LayoutSpec kPicture = Nv12(320, 240);  // Too large to be copied.
const stream::Geometry kGeometry = Must(stream::Geometry::Create(1, 1, 8));
// Too long for the board, so that a frame with it has an annex.
const FrameMetadata kLongMetadata = {
    .regions = {{.label = std::string(stream::kInlineNotesBytes, 'a'),
                 .score = 0.5,
                 .class_id = 1}},
    .crop = Rectangle{0, 0, 4, 4}};

// A camera, the forger, and a sound stage after it. They serve every input.
struct Stage {
  static Stage& Get() {
    static Stage stage;
    return stage;
  }

  Frame Capture() {
    Must(camera.Publish(Must(camera.Acquire()), {.timestamp_ns = 1, .user_data = "user"}));
    return Must(from_camera.Receive(test::kPatience));
  }

  LocalDaemon daemon;
  Client client = Must(Client::Connect());
  Publisher camera = Must(client.CreateStream("camera", {.layout = kPicture, .depth = 2}));
  Subscriber from_camera = Must(client.Subscribe("camera"));
  std::array<Frame, 2> pictures = {Capture(), Capture()};

  Publisher forger = Must(client.CreateStream("forger", {.layout = LayoutOf(test::Bytes(64)),
                                                         .depth = kGeometry.depth(),
                                                         .loans = kGeometry.loans(),
                                                         .slots = kGeometry.slots(),
                                                         .metadata_bytes = kNotesBytes}));
  stream::Board board = Must(stream::Board::Map(daemon.BoardOf("forger"), kGeometry, true));
  Subscriber reader = Must(client.Subscribe("forger", {.delivery = Delivery::kLatest}));
  Publisher next = Must(client.CreateStream("next", {.depth = 1}));
  Subscriber last = Must(client.Subscribe("next", {.delivery = Delivery::kLatest}));

  // Streams have other ids in each run, so a script gives their places here.
  std::array<uint64_t, 5> streams = {0, camera.stream_id(), forger.stream_id(), next.stream_id(),
                                     7};

  test::RawClient sharer;
  v1::Grant shared = Must(sharer.Allocate(1, ToProto(Must(Layout::Create(Nv12(4, 2))))));
};

// The header of the forger's newest frame, and the room for its notes.
struct NewestFrame {
  explicit NewestFrame(Stage& stage)
      : slot(static_cast<uint32_t>(stage.board.SlotOf(stage.board.window().head))),
        header(stage.board.header(slot)),
        on_board(stage.board.extras(slot).notes),
        annex(stage.daemon.MapSlot("forger", header.annex, slot)) {}

  absl::Span<char> Room(size_t size) const {
    return size <= on_board.size() ? on_board : annex.bytes;
  }

  uint32_t slot;
  stream::FrameHeader& header;
  absl::Span<char> on_board;
  LocalDaemon::SlotBytes annex;
};

void EditEntries(std::string& carried, absl::FunctionRef<void(CarriedBuffer&)> edit) {
  for (size_t index = 0; index < carried.size() / sizeof(CarriedBuffer); ++index) {
    auto entry = internal::EntryOf<CarriedBuffer>(carried, index);
    edit(entry);
    std::memcpy(&carried[index * sizeof(entry)], &entry, sizeof(entry));
  }
}

std::string StepsFor(Action action, std::string_view bytes) {
  std::string script;
  for (size_t at = 0; at < bytes.size(); at += UINT8_MAX)
    script += EncodeStep(action, bytes.substr(at, UINT8_MAX));
  return script;
}

std::string ScriptForNewestFrame(Stage& stage) {
  const NewestFrame frame(stage);
  const size_t size = frame.header.notes_size;
  const internal::Notes notes =
      internal::SplitNotes({frame.Room(size).data(), size}, frame.header.note_sizes).value();
  std::string carried(notes.carried);
  EditEntries(carried, [&](CarriedBuffer& entry) {
    entry.frame.stream =
        std::ranges::find(stage.streams, entry.frame.stream) - stage.streams.begin();
  });
  return StepsFor(kMetadata, notes.metadata) + StepsFor(kLayout, notes.layout) +
         StepsFor(kSources, notes.more_sources) + StepsFor(kCarried, carried) +
         StepsFor(kCopies, notes.copies);
}

absl::StatusOr<Frame> ReceiveWithNotes(Stage& stage, internal::OwnNotes notes,
                                       uint64_t flipped_sizes) {
  Loan loan = Must(stage.forger.Acquire());
  Must(loan.SetMetadata(kLongMetadata));
  Must(stage.forger.Publish(std::move(loan), {.source = stage.pictures[0]}));
  const NewestFrame frame(stage);
  EditEntries(notes.carried, [&](CarriedBuffer& entry) {
    entry.frame.stream = stage.streams[entry.frame.stream % stage.streams.size()];
    if (entry.frame.stream != stage.forger.stream_id()) return;
    entry.frame.sequence ^= frame.header.sequence;  // So zeros name the forged frame itself.
    entry.slot ^= frame.slot;
  });
  const absl::Span<char> room = frame.Room(notes.size());
  std::string bytes(notes.size(), '\0');
  const auto sizes = std::bit_cast<uint64_t>(internal::WriteNotes(notes, bytes.data()));
  bytes.copy(room.data(), room.size());
  frame.header.notes_size = static_cast<uint32_t>(bytes.size());
  frame.header.note_sizes = std::bit_cast<stream::NoteSizes>(sizes ^ flipped_sizes);
  return stage.reader.Receive(absl::ZeroDuration());
}

// Any call but a mapping may be refused. None may touch a byte outside the buffers.
void Use(const Frame& frame) {
  Check(frame.user_data().size() <= kMaxUserData && frame.sources().size() <= kMaxSources);
  frame.metadata().IgnoreError();
  for (size_t buffer = 0; buffer < frame.layout().buffers().size(); ++buffer) {
    const Mapping mapping = Must(frame.MapBuffer(buffer, MapMode::kRead));
    Check(mapping.size() <= Stage::Get().pictures[0].layout().buffers()[0].size);
    const volatile std::byte* const bytes = mapping.data();
    if (mapping.size() != 0) std::ignore = std::byte{bytes[mapping.size() - 1]};
  }
  for (size_t index = 0; index < frame.size(); ++index) {
    const Tensor tensor = Must(frame.tensor(index));
    Frame::From(tensor).IgnoreError();
    if (tensor.element_count() <= kMostUsed) tensor.Clone().IgnoreError();
  }
}

void UseWithViews(const Frame& frame) {
  Use(frame);
  if (const absl::StatusOr<Frame> crop = frame.Crop({1, 1, 2, 2}); crop.ok()) Use(*crop);
  for (size_t index = 0; index < frame.layout().parts().size(); ++index) {
    if (const absl::StatusOr<Frame> part = frame.part(index); part.ok()) Use(*part);
  }
}

// What a sound stage has forwarded, its own reader must get.
void PassOn(Stage& stage, const Frame& frame, bool twice) {
  const ForwardOptions options = {.metadata = {.regions = {{.label = "added"}}}};
  const absl::StatusOr<uint64_t> sent =
      twice ? stage.next.Forward({frame, frame}, options) : stage.next.Forward(frame, options);
  if (!sent.ok()) return;
  const Frame passed = Must(stage.last.Receive(test::kPatience));
  Check(passed.sequence() == *sent && (twice || passed.layout() == frame.layout()));
  UseWithViews(passed);
}

absl::StatusOr<Frame> RedeemWithStory(Stage& stage, std::string_view story) {
  v1::ShareRequest request;
  request.set_lifetime_ms(60000);
  v1::Selection& selection = *request.mutable_selection();
  selection.set_hold(1);
  *selection.mutable_layout() = stage.shared.layout();
  selection.add_buffers(0);
  selection.set_story(std::string(story));
  const absl::StatusOr<TensorSet> set =
      stage.client.RedeemSet(Must(stage.sharer.Call(&test::BrokerStub::Share, request)).ticket());
  Check(set.ok() || absl::IsDataLoss(set.status()));
  return set.ok() ? Frame::From(*set) : set.status();
}

// Gives whether the reader has accepted the frame.
bool Play(std::string_view script) {
  Stage& stage = Stage::Get();
  internal::OwnNotes notes;
  std::string sizes, story;
  const std::array<std::string*, kActions> sections = {
      &notes.metadata, &notes.layout, &notes.more_sources, &notes.carried, &notes.copies,
      &sizes,          &story};
  for (const auto [action, bytes] : StepsOf(script)) sections[action % kActions]->append(bytes);
  sizes.resize(sizeof(uint64_t));
  const absl::StatusOr<Frame> frame =
      story.empty()
          ? ReceiveWithNotes(stage, std::move(notes), internal::EntryOf<uint64_t>(sizes, 0))
          : RedeemWithStory(stage, story);
  if (!frame.ok()) return false;
  UseWithViews(*frame);
  PassOn(stage, *frame, /*twice=*/script.size() % 2 != 0);
  return true;
}

std::string SoundStory(Stage& stage) {
  const Frame frame = Must(stage.reader.Receive(test::kPatience));
  v1::RedeemRequest request;
  request.set_hold(2);
  request.set_ticket(Must(Must(stage.client.Clone(Must(frame.Crop({2, 2, 4, 4})))).Share()));
  return Must(stage.sharer.Call(&test::BrokerStub::Redeem, request)).story();
}

}  // namespace

std::vector<std::string> Seeds() {
  Stage& stage = Stage::Get();
  const auto luma = [&](size_t picture) {
    return Must(Frame::From(Must(stage.pictures[picture].tensor("Y"))));
  };
  const Frame small = Must(Frame::From(Must(Must(stage.pictures[0].Crop({0, 0, 4, 2})).Clone())));
  std::vector<std::string> seeds;
  const auto add = [&](const absl::StatusOr<uint64_t>& sent) {
    Must(sent);
    seeds.push_back(ScriptForNewestFrame(stage));
  };
  ForwardOptions options = {.source = {stage.pictures[0], stage.pictures[1]},
                            .metadata = kLongMetadata};
  add(stage.forger.Forward(stage.pictures[0], options));
  seeds.push_back(StepsFor(kStory, SoundStory(stage)));
  add(stage.forger.Forward(Must(stage.pictures[0].Crop({2, 2, 8, 4})), options));
  add(stage.forger.Forward({luma(0), small, Must(stage.pictures[1].Crop({2, 2, 8, 4}))}, options));
  Loan boxes = Must(stage.forger.Acquire());
  options.tensors = &boxes;
  add(stage.forger.Forward(luma(1), options));
  const CarriedBuffer itself = {.frame = {.stream = 2}, .hops = 1};
  seeds.push_back(StepsFor(kCarried, internal::BytesOfEntries<CarriedBuffer>({&itself, 1})));
  // Or a mistake in a seed would quietly keep the fuzzer out of part of the library.
  Check(std::ranges::all_of(seeds, Play));
  return seeds;
}

void Try(std::string_view input) { Play(input); }

}  // namespace tensorbroker::fuzz
