// A spreadsheet formula interpreter, with planted bugs.
#include <cassert>
#include <cstdint>
#include <cstdio>
#include <map>
#include <stdexcept>
#include <string>
#include <vector>

#define API __attribute__((noinline))

namespace sheet {

template <typename T> class Stack {
public:
    API explicit Stack(size_t n) : items_(new T[n]()) {}
    ~Stack() { delete[] items_; }
    API void push(T value) { items_[top_++] = value; } // should grow
private:
    T *items_;
    size_t top_ = 0;
};

struct CycleError : std::runtime_error {
    using std::runtime_error::runtime_error;
};

class Parser {
public:
    explicit Parser(const char *text) : at_(text) {}
    API long sum()
    {
        long value = product();
        while (*at_ == '+') {
            ++at_;
            value += product();
        }
        return value;
    }
private:
    API long product()
    {
        long value = atom();
        while (*at_ == '%') {
            ++at_;
            value %= atom();
        }
        return value;
    }
    API long atom()
    {
        if (*at_ == '(') {
            ++at_;
            long value = sum();
            at_ += *at_ == ')';
            return value;
        }
        long value = 0;
        while (*at_ >= '0' && *at_ <= '9')
            value = value * 10 + (*at_++ - '0');
        return value;
    }
    const char *at_;
};

class Book {
public:
    API long expand(size_t cell) const
    {
        if (cell >= links.size())
            return 0;
        long value = expand(links[cell]);
        visits++;
        return value + 1;
    }
    API long column(size_t i) const { return widths.at(i); }
    API long row(size_t i) const { return heights.at(i); }
    API long named(const std::string &name) const { return names.find(name) == names.end() ? unknown(name) : 1; }
    API long unknown(const std::string &name) const { throw CycleError("unresolved name '" + name + "'"); }
    API long duplicate(size_t times)
    {
        long &first = widths.front();
        for (size_t i = 0; i < times; i++)
            widths.push_back(8);
        return first;
    }
    API long repeat(const std::string &text) const
    {
        std::vector<char> out(std::stoull(text));
        return out.empty() ? 0 : std::puts(out.data());
    }

    std::vector<long> widths{8, 8, 12}, heights{1, 1};
    std::vector<size_t> links;
    std::map<std::string, long> names;
    mutable volatile long visits = 0;
};

template <typename T> API void load_operands(int n)
{
    Stack<T> stack(4);
    for (int i = 0; i < n; i++)
        stack.push(T(i));
}

API long precision(const std::string &text) { return std::stoi(text) + 1; }
API long zoom(const std::string &text) { return std::stoi(text) * 2; }
API long autofit(const Book &book, size_t i) { return book.column(i) + 2; }

API long run(Book &book, const std::string &verb, const std::string &arg)
{
    long n = std::atol(arg.c_str());
    if (verb == "eval") return Parser(arg.c_str()).sum();
    if (verb == "link") book.links.push_back(n);
    if (verb == "expand") return book.expand(n);
    if (verb == "col") return book.column(n);
    if (verb == "fit") return autofit(book, n);
    if (verb == "row") return book.row(n);
    if (verb == "name") return book.named(arg);
    if (verb == "dup") return book.duplicate(n);
    if (verb == "rept") return book.repeat(arg);
    if (verb == "ints") load_operands<int>(n);
    if (verb == "reals") load_operands<double>(n);
    if (verb == "digits") return precision(arg);
    if (verb == "zoom") return zoom(arg);
    return 0;
}

} // namespace sheet

extern "C" int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    std::string text(data, data + size);
    sheet::Book book;
    for (size_t at = 0, end; (end = text.find('\n', at)) != text.npos; at = end + 1) {
        std::string line = text.substr(at, end - at);
        size_t gap = line.find(' ');
        std::printf("%ld\n", sheet::run(book, line.substr(0, gap), line.substr(gap + 1)));
    }
    return 0;
}
