//! Lua allows 200 nested calls through its library, which the usual stack of 1M might not hold.

fn main() {
    if std::env::var("CARGO_CFG_TARGET_ARCH").is_ok_and(|arch| arch == "wasm32") {
        println!("cargo::rustc-link-arg=-zstack-size={}", 4 << 20);
    }
}
