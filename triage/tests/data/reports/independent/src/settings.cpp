// A configuration loader, with planted bugs.
#include <cassert>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#define API __attribute__((noinline))

namespace cfg {
namespace {

struct Section {
    int depth = 0;
    API int level() const { return depth; }
};

class Blob {
public:
    API explicit Blob(size_t n) : bytes_(new char[n]()) {}
    API ~Blob() { delete bytes_; }
private:
    char *bytes_;
};

struct Flags {
    bool verbose;
};

class Listener {
public:
    API void changed(int n) { seen_ += n; }
private:
    int seen_ = 0;
};

class Loader {
public:
    API void watch()
    {
        listener_ = std::make_unique<Listener>();
        hooks_.push_back([target = listener_.get()](int n) { target->changed(n); });
    }
    API void unwatch() { listener_.reset(); } // the hook stays
    API void notify(int n)
    {
        for (auto &hook : hooks_)
            hook(n);
    }
    API void reload() { notify(1); reloads_++; }
    API void include(const std::string &path)
    {
        auto *section = new Section;
        if (path.empty() || path[0] != '/')
            return (void)std::printf("skipped %p\n", static_cast<void *>(section));
        delete section;
    }
    API int indent() const { return open_->level() * 2; }
    API void close(int count)
    {
        assert(count <= nesting_ && "unbalanced section");
        nesting_ -= count;
    }
private:
    std::unique_ptr<Listener> listener_;
    std::vector<std::function<void(int)>> hooks_;
    std::unique_ptr<Section> open_;
    int nesting_ = 0, reloads_ = 0;
};

API int is_verbose(const Flags &flags) { return flags.verbose ? 3 : 7; }

API int default_port(int given)
{
    const volatile int *port = &given;
    if (given == 0) {
        int fallback = 8080;
        port = &fallback;
    }
    return *port;
}

API size_t interpolate(std::string text)
{
    size_t rounds = 0;
    for (size_t at; (at = text.find("$self")) != text.npos; rounds++)
        text.replace(at, 5, "$self");
    return rounds;
}

API void apply(Loader &loader, const std::string &key, const std::string &value)
{
    int n = std::atoi(value.c_str());
    if (key == "watch") loader.watch();
    else if (key == "unwatch") loader.unwatch();
    else if (key == "set") loader.notify(n);
    else if (key == "reload") loader.reload();
    else if (key == "include") loader.include(value);
    else if (key == "indent") std::printf("%d\n", loader.indent());
    else if (key == "end") loader.close(n);
    else if (key == "blob") Blob blob(n);
    else if (key == "port") std::printf("%d\n", default_port(n));
    else if (key == "text") std::printf("%zu\n", interpolate(value));
    else if (key == "verbose") {
        Flags flags;
        std::memcpy(&flags, &n, sizeof flags);
        std::printf("%d\n", is_verbose(flags));
    }
}

} // namespace
} // namespace cfg

extern "C" int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    std::string text(data, data + size);
    cfg::Loader loader;
    for (size_t at = 0, end; (end = text.find('\n', at)) != text.npos; at = end + 1) {
        std::string line = text.substr(at, end - at);
        size_t gap = line.find('=');
        cfg::apply(loader, line.substr(0, gap), line.substr(gap + 1));
    }
    return 0;
}
