//! Exports [`weft_tcp::Tcp`] as `libweft_plugin_tcp.so`.

weft_abi::export!(weft_tcp::Tcp);
