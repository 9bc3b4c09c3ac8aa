// tbctl, grpcurl and the demo as a user runs them: from a shell, beside a real daemon.

#include <cstdlib>
#include <optional>
#include <string>

#include "tests/support/test_daemon.h"

namespace tensorbroker::test {
namespace {

// Any command that fails ends the script, and the trace shows which.
constexpr char kShellPrelude[] = R"sh(
  set -euxo pipefail
  BIN=$1 SOURCE=$2
  cd "$3"
  PATH=$BIN:$PATH
  data=$SOURCE/tests/unit/cli/data
  trap 'kill -KILL $(jobs -p) 2>/dev/null || true' EXIT
  says() { [[ $(eval "$1") =~ $2 ]]; }
  await() { until says "$@"; do ((SECONDS < 120)); sleep 0.05; done; }
  fails() { if (set +x; eval "$1" 2>error); then false; else grep -q -- "$2" error; fi; }
  restart_daemon() { echo restart; read -r; }
)sh";

class CliTest : public DaemonTest {
 protected:
  void RunInShell(const std::string& script) {
    Start(script);
    Finish();
  }

  // For a script that calls restart_daemon once.
  void RunAcrossARestart(const std::string& script) {
    Start(script);
    while (shell_->ReadLine() != "restart") {
    }
    daemon_.Kill();
    daemon_.Start();
    shell_->WriteLine("");
    Finish();
  }

  void TearDown() override {
    if (shell_ && shell_->pid() > 0) shell_->Kill(SIGTERM);  // So that its trap ends its jobs.
    DaemonTest::TearDown();
  }

 private:
  void Start(const std::string& script) {
    shell_.emplace(Args{"bash", "-c", kShellPrelude + script, "bash", ProgramPath(""),
                        CLI_TEST_SOURCE, daemon_.Scratch("")});
  }

  void Finish() {
    const std::string output = shell_->ReadAll();
    EXPECT_EQ(shell_->Wait(), 0) << output;
  }

  std::optional<Process> shell_;
};

TEST_F(CliTest, AModelIsLoadedAndSavedAsASet) {
  RunInShell(R"sh(
    says "tbctl put m $data/model.npz 2>&1" 'stored as bytes; tbctl load'
    tbctl get m bytes.npz && cmp bytes.npz $data/model.npz
    says "tbctl load m $data/model.npz" '^m: 2 tensors'
    fails "tbctl get m bytes.npz" 'tbctl save writes' && cmp bytes.npz $data/model.npz
    mkdir folder && tbctl save m folder/m-00001-of-00002.safetensors
    fails "tbctl load m folder" 'neither the others nor their index'
    tbctl save m folder/m.safetensors.index.json && tbctl save m folder/m.safetensors
    fails "tbctl load m folder" 'name the file that you want'
    tbctl save m - | tbctl load again -
    fails "head -c 99 $data/model.npz | tbctl load again -" truncated
    tbctl get again turned.npy --tensor turned
    cmp turned.npy $data/plain.npy
    fails 'tbctl save m m.bin' 'give --format'
    says 'tbctl get m m.npz 2>&1' 'tbctl save writes'
  )sh");
}

TEST_F(CliTest, AStreamsNewestFrameIsSavedAndShown) {
  RunInShell(R"sh(
    tbctl pub camera $data/rgb.png --fps 0.001 &
    tbctl get camera look.npy --stream --wait 100
    cmp look.npy $data/rgb.npy
    says 'tbctl show camera --stream' '^camera: RGB 7x5, frame 1'
    says 'tbctl show camera --stream --json' '"sequence":"1"'
    fails 'tbctl show camera' 'is a stream; --stream'
    fails 'tbctl show absent --stream' NOT_FOUND
  )sh");
}

TEST_F(CliTest, FilesComeBackAsTheyWentIn) {
  RunInShell(R"sh(
    for name in plain scalar empty complex; do
      tbctl put a "$data/$name.npy"; tbctl get a out.npy; cmp out.npy "$data/$name.npy"
    done
    tbctl put a "$data/fortran_big_endian.npy"; tbctl get a out.npy; cmp out.npy "$data/plain.npy"
    says 'tbctl show a' 'float32.*\[2,3,4\].*23'
    tbctl put a "$data/rgb.png"; tbctl get a out.npy; cmp out.npy "$data/rgb.npy"
    printf hello | tbctl put a -; says 'tbctl get a -' '^hello$'
    seq 500000 >large; { read -r; tbctl put a -; } <large; tbctl get a - | cmp - <(seq 2 500000)
  )sh");
}

TEST_F(CliTest, AFailureLeavesNoNameBufferOrFile) {
  RunInShell(R"sh(
    head -c 150 "$data/plain.npy" >cut.npy
    fails 'tbctl put a cut.npy' truncated
    fails 'tbctl put a "$data/objects.npy"' pickled
    fails 'tbctl put "" "$data/plain.npy"' name
    fails 'tbctl get a out.npy' NOT_FOUND; test ! -e out.npy
    fails 'tbctl pub a cut.npy --fps nan' 'not a number'
    fails 'tbctl stats --runtime-dir absent --timeout 0.1' 'no daemon'
    await 'tbctl stats --json' '"buffers":"0".*"names":"0"'
  )sh");
}

TEST_F(CliTest, AHoldOutlivesItsNameUntilTheHolderIsKilled) {
  RunInShell(R"sh(
    tbctl put a "$data/plain.npy"
    tbctl hold a >said & holder=$!
    await 'cat said' '^holding$'
    await 'tbctl --json ls' '"refcount":2'
    says 'tbctl clients' "tbctl.$holder"
    tbctl rm a
    says 'tbctl ls' "tbctl.$holder"
    kill -KILL $holder
    await 'tbctl stats --json' '"buffers":"0"'
  )sh");
}

TEST_F(CliTest, SubGetsEveryFrameAndStopsAtTheEnd) {
  RunInShell(R"sh(
    tbctl sub s --delivery lossless --out last.npy >lines & sub=$!
    tbctl pub s "$data/plain.npy" --fps 0 --count 500 --subscribers 1 --allow-lossless
    wait $sub
    cut -d ' ' -f 1 lines | cmp - <(seq 500)
    cmp last.npy "$data/plain.npy"
  )sh");
}

TEST_F(CliTest, SubStopsOnceItCannotPrint) {
  RunInShell(R"sh(
    tbctl pub s "$data/plain.npy" --fps 0.0 --subscribers 1 &
    fails 'tbctl sub s >/dev/full' 'standard output'
  )sh");
}

TEST_F(CliTest, ShowRefusesAnUnknownTensorInJsonToo) {
  RunInShell(R"sh(
    tbctl put a "$data/rgb.png"
    fails 'tbctl show a --json --tensor absent' 'the set has "pixels"'
  )sh");
}

TEST_F(CliTest, SubRidesOutAPublishersDeathAndADaemonsRestart) {
  RunAcrossARestart(R"sh(
    tbctl sub s >lines & sub=$!
    tbctl pub s "$data/plain.npy" & pub=$!
    await 'cat lines' float32
    kill -KILL $pub
    tbctl pub s "$data/half.npy" --wait 60 & pub=$!
    await 'cat lines' float16
    restart_daemon
    await 'tbctl streams --json' '"delivered":"[1-9]'
    kill -TERM $pub; wait $pub
    wait $sub
  )sh");
}

TEST_F(CliTest, PubWaitsForSubscribersAcrossADaemonsRestart) {
  RunAcrossARestart(R"sh(
    tbctl pub s "$data/plain.npy" --count 1 --subscribers 1 & pub=$!
    await 'tbctl streams --json' '"state":"LIVE"'
    restart_daemon
    tbctl sub s --count 1 --idle-timeout 50
    wait $pub
  )sh");
}

TEST_F(CliTest, EachGrpcurlLineOfTheDocsRunsAsWritten) {
  if (std::system("command -v grpcurl") != 0 && std::getenv("CI") == nullptr) {
    GTEST_SKIP() << "grpcurl is not on PATH";
  }
  RunInShell(R"sh(
    grep -rh --include '*.md' '^grpcurl ' "$SOURCE"/{docs,*.md} >lines || test -s lines
    while read -r line; do tbctl put cat "$data/rgb.png"; eval "$line" </dev/null; done <lines
  )sh");
}

TEST_F(CliTest, TheDemoRunsOnItsOwnPictureAndOnAUsers) {
  RunInShell(R"sh(
    export TENSORBROKER_BIN=$BIN
    "$SOURCE/scripts/demo" >said
    says 'cat said' 'pixels match.*1,3,300,451.*came back.*latency.*freed'
    cp "$data/grey_alpha.png" 'my picture.PNG'; "$SOURCE/scripts/demo" 'my picture.PNG'
    fails '"$SOURCE/scripts/demo" "$data/plain.npy"' 'as a picture'
  )sh");
}

}  // namespace
}  // namespace tensorbroker::test
